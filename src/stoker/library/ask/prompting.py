"""What the model is asked, how much of it fits, and what is said when the documents hold no answer."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stoker.api.chat.turns import Message, prompt_budget
from stoker.library.naming import label_of
from stoker.library.passage import Passage

if TYPE_CHECKING:
    from stoker.api.model import Model

REFUSAL = "Not stated."  # in every language, so that one token tells how likely it is
LABELS = _TEXT, _SOURCE, _KEY, _QUESTION = "Text:", "(Source:", "Key sentence:", "Question:"
_LEAST_ROOM = 32  # tokens, for an answer
_SYSTEM = (
    "Answer the question from the text alone, in the question's language. Give the answer first, in a full "
    "sentence that keeps the text's exact words, whole names and details. "
    f"If the text does not hold the answer, reply: {REFUSAL}"
)
# Small models follow examples rather than instructions. These never change, so they stay in the cache.
_EXAMPLES = [
    (
        "(Source: Depots)\nThe depot opened in late 1998 under a retired pilot. "
        "On Fridays it closes at noon, for a complete count of the spare parts.",
        "Why does the depot shut early on Fridays?",
        "The depot shuts early on Fridays for a complete count of the spare parts.",
    ),
    ("(Source: Harbour)\nThe ferry takes 40 cars and sails twice a day.", "Who built the bridge?", REFUSAL),
    (
        "(Source: Yield)\nCrop: Oats | Tonnes 2018: 310 | Tonnes 2019: 285\n"
        "Crop: Rye | Tonnes 2018: 96 | Tonnes 2019: 124",
        "How much rye was harvested in 2019?",
        "124 tonnes of rye were harvested in 2019.",
    ),
    ("(Source: 游泳馆)\n泳池长五十米，水深两米。", "How deep is the pool?", "The pool is 2 metres deep."),
    (
        "(Source: Pump)\nTo clean the filter, unplug the pump. Then rinse the mesh. It weighs two kilos.",
        "How do I clean the filter?",
        "To clean the filter, unplug the pump. Then rinse the mesh.",
    ),
]
_CHINESE_EXAMPLES = [
    ("(Source: 书店)\n书店在河边，早上八点营业，周一休息。", "书店几点营业？", "书店早上八点营业。"),
    ("(Source: 港口)\n渡船每天开两班。", "大桥是谁建的？", REFUSAL),
    (
        "(Source: 产量)\n作物: 小麦 | 2018年: 310吨 | 2019年: 285吨\n"
        "作物: 玉米 | 2018年: 96吨 | 2019年: 124吨",
        "2019年收了多少玉米？",
        "2019年收了124吨玉米。",
    ),
    ("(Source: Pool)\nThe pool is 50 metres long and 2 metres deep.", "泳池有多深？", "泳池深2米。"),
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
        return {"role": "user", "content": f"{_TEXT}\n{text}\n\n{_QUESTION} {question}"}

    messages: list[Message] = [{"role": "system", "content": _SYSTEM}]
    for text, asked, answer in examples:
        messages += [asking(text, asked), {"role": "assistant", "content": answer}]
    # The best comes last, next to the question. None has a number, which the model would only copy.
    texts = (f"{_SOURCE} {label_of(passage)})\n{passage.text}" for passage in reversed(passages))
    return [*messages, asking("\n\n".join([*texts, f"{_KEY} {key}"] if key else texts), question)]
