"""What the model is asked, how much of it fits, and what is said when the documents hold no answer."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stoker.api.chat.turns import Message, prompt_budget
from stoker.library.naming import labelled
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.model import Model

REFUSAL = "Not stated."  # in every language, so that one token tells how likely it is
QUESTION_LABEL = "Question:"
_KEY_LABEL = "Key sentence: "
_LEAST_ROOM = 32  # tokens, for an answer
_SYSTEM = (
    "Answer the question from the text alone, in the question's language. Give the answer first, in a full "
    "sentence that keeps the text's exact words, whole names and details. "
    f"If the text does not hold the answer, reply: {REFUSAL}"
)
# Small models follow examples rather than instructions. These never change, so they stay in the cache.
_EXAMPLES = [
    (
        "The depot opened in late 1998 under the retired pilot Mara Lind. "
        "On Fridays Lind closes it at noon, for a complete count of the spare parts.",
        "Why does the depot shut early on Fridays?",
        "Lind closes it at noon for a complete count of the spare parts.",
    ),
    ("The ferry takes 40 cars and sails twice a day.", "Who built the harbour bridge?", REFUSAL),
    (
        "The town grew slowly, though it had a railway. After many delays, and against the mayor's advice, "
        "a steel lifting bridge, also known as the Iron Arm, was built by Tom Okafor. Okafor died in 1931.",
        "What did Okafor make?",
        "A steel lifting bridge, also known as the Iron Arm, was built by Tom Okafor.",
    ),
    (
        "To clean the filter, unplug the pump. Then rinse the mesh. Its warranty lasts two years.",
        "How do I clean the filter?",
        "Unplug the pump. Then rinse the mesh.",
    ),
]
_CHINESE_EXAMPLES = [
    ("书店在河边，周一休息。", "书店哪天休息？", "书店周一休息。"),
    ("渡船每天开两班。", "大桥是谁建的？", REFUSAL),
    ("会长是林平。会费每年五十元。", "会长是谁？", "会长是林平。"),
]
_REFUSES = re.compile(
    r"^\W*not stated|\b(?:is|are|was|were)(?: not|n't) (?:\w+ly )?(?:mentioned|stated|specified)\b"
    r"|\b(?:text|passages?|documents?) (?:does|do)(?: not|n't) (?:\w+ly )?"
    r"(?:say|state|mention|specify|provide|contain|hold|give)"
    r"|\bI (?:do not|don't) know|\bno (?:mention|information)\b"
    r"|(?:未|[没沒]有)(?:提及|提到|[说說]明)|[无無]法回答",
    re.IGNORECASE,
)
_SIMPLIFIED, _TRADITIONAL = "文档中没有这个问题的答案。", "文件中沒有這個問題的答案。"
# By what marks a question's language: its script, or its question words. The first that matches counts.
_NO_ANSWER = {
    r"\b(?:what|which|who|when|where|why|how|the)\b": "The documents do not answer this question.",
    r"[\u3040-\u30ff]": "文書にはこの質問の答えがありません。",
    r"[\uac00-\ud7af]": "문서에 이 질문에 대한 답이 없습니다.",
    r"[麼誰嗎為這個幾時們請說關於與學會裡對]": _TRADITIONAL,
    r"[\u3400-\u9fff]": _SIMPLIFIED,
    r"[а-я]{3}": "В документах нет ответа на этот вопрос.",
    r"¿|\b(?:qué|quién|cuál|cuándo|dónde|cómo|cuánt[oa]s?)\b": "Los documentos no responden a esta pregunta.",
    r"\b(?:qui|quel(?:le)?s?|quand|où|pourquoi|combien|est-ce)\b": (
        "Les documents ne répondent pas à cette question."
    ),
    r"\b(?:wer|wie|wann|warum|wo|welche[mnrs]?|ist)\b": "Die Dokumente beantworten diese Frage nicht.",
}


def no_answer(question: str) -> str:
    found = (text for marks, text in _NO_ANSWER.items() if re.search(marks, question, re.IGNORECASE))
    return next(found, next(iter(_NO_ANSWER.values())))


def refuses(sentence: str, passages: Sequence[Passage]) -> bool:
    """Whether it says that there is no answer, in words that are not the documents' own."""
    match = _REFUSES.search(sentence)
    return bool(match and (match.start() == 0 or not any(match[0] in passage.text for passage in passages)))


@dataclasses.dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    passages: list[Passage]
    warnings: list[str]


def fitted(
    question: str,
    passages: Sequence[Passage],
    key: str | None,
    model: "Model",
    max_tokens: int | None,
    variables: Mapping[str, Any],
) -> Prompt:
    """With as many of the passages, from the first, as leave room for an answer."""
    engine = model.internals.engine
    capacity = engine.capacity
    budget = prompt_budget(capacity, max_tokens, 0)
    is_chinese = no_answer(question) in (_SIMPLIFIED, _TRADITIONAL)
    for examples in (_CHINESE_EXAMPLES if is_chinese else _EXAMPLES, []):
        for count in range(len(passages), 0, -1):
            is_last_resort = count == 1 and not examples
            is_kept = key and not is_last_resort and any(key in each.text for each in passages[:count])
            messages = _messages(question, passages[:count], key if is_kept else None, examples)
            length = len(model.chat_prompt(messages, **variables))
            if length > (capacity - _LEAST_ROOM if is_last_resort else budget):
                continue
            warnings = []
            if count < len(passages):
                warnings.append(f"Only {count} of the {len(passages)} passages fit {engine.capacity_name}.")
            return Prompt(messages, list(passages[:count]), warnings)
    raise engine.lack_of_room(
        f"The question and its best passage take {length} tokens, which leaves no room for an answer in "
        f"{engine.capacity_name}. Ask for more room."
    )


def _messages(
    question: str, passages: Sequence[Passage], key: str | None, examples: Sequence[tuple[str, str, str]]
) -> list[Message]:
    def asking(text: str, question: str) -> Message:
        return {"role": "user", "content": f"Text:\n{text}\n\n{QUESTION_LABEL} {question}"}

    messages: list[Message] = [{"role": "system", "content": _SYSTEM}]
    for text, asked, answer in examples:
        messages += [asking(text, asked), {"role": "assistant", "content": answer}]
    # The best comes last, next to the question. None has a number, which the model would only copy.
    texts = (labelled(passage) for passage in reversed(passages))
    return [*messages, asking("\n\n".join([*texts, _KEY_LABEL + key] if key else texts), question)]
