"""Records the answers that transformers' reader marks in a few texts. Needs torch and transformers.

python tools/make_span_goldens.py
"""

import json
from pathlib import Path

import torch
import transformers

NAME = "deepset/roberta-base-squad2"
TEXT = "Café Ærø opened in 1998 under Zoë Müller. It seats 40 guests, and a 拿铁 costs €3.50 on weekdays."
QUESTIONS = ["Who opened the café?", "What does a drink cost?", "How many can sit?", "Who built the bridge?"]

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForQuestionAnswering.from_pretrained(NAME).eval()
cases = []
for question in QUESTIONS:
    inputs = tokenizer(question, TEXT, return_offsets_mapping=True, return_tensors="pt")
    offsets = inputs.pop("offset_mapping")[0].tolist()
    with torch.no_grad():
        starts, ends = (logits[0].tolist() for logits in model(**inputs).values())
    places = [place for place, part in enumerate(inputs.sequence_ids()) if part == 1]
    score, first, last = max((starts[i] + ends[j], i, j) for i in places for j in places if i <= j)
    answer, margin = TEXT[offsets[first][0] : offsets[last][1]], score - starts[0] - ends[0]
    cases.append({"question": question, "text": TEXT, "answer": answer, "margin": round(margin, 2)})
golden = Path(__file__).parents[1] / "tests" / "golden" / "spans.json"
golden.write_text(json.dumps(cases, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
