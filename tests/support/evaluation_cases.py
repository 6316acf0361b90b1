"""The inputs whose right answers tools/make_evaluation_goldens.py takes from transformers."""

from support.paths import TESTS

GOLDEN = TESTS / "golden" / "evaluation.json"
WINDOW = 100

# The question, its choices, the right one, and the last line of its prompt.
QUESTIONS = [
    ("What does a stoker feed?", ["A horse", "The fire", "A baby", "The meter"], 1, "Answer:"),
    ("Water boils at sea level at 100 degrees Celsius.", ["True", "False"], 0, "Answer:"),
    ("The capital of France is", ["Rome", "Oslo", "Paris", "Lima", "Bern"], 2, "Answer:"),
    ("What is 2 + 7?", [str(number) for number in range(10)], 9, "Answer:"),
    ("Which of these is a fruit?", ["Iron", "Granite", "Glass", "Apple"], 3, "Answer:"),
    ("锅炉烧的是什么？", ["冰", "煤", "沙"], 1, "答案："),
]
