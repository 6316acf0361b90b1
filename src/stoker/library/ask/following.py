"""A follow-up, such as "And in Paris?", as a question that stands alone."""

from collections.abc import Sequence

from stoker.api.chat.turns import Message
from stoker.api.model import Model
from stoker.errors import ContextError, InputError
from stoker.library.ask.sentences import without_markers
from stoker.library.ask.words import crosses_scripts, single_words
from stoker.library.language import is_latin
from stoker.text.tokenizers.tokenizer import check_text

Exchange = tuple[str, str]  # a question and its answer

_MOST_TOKENS = 100
_LONGEST = 400  # characters of an earlier question or answer
_SYSTEM = (
    "Rewrite the follow-up so that it can be understood alone. Replace words such as it, he, they and there "
    "with what they stand for. Do not answer it."
)
_EXAMPLES = [
    ("How tall is the tower?", "It is 40 metres tall.", "Who signs invoices?", "Who signs invoices?"),
    ("When does the pool open?", "At nine.", "And the sauna?", "When does the sauna open?"),
    ("Who built the bridge?", "Tom Okafor built it.", "When did he die?", "When did Tom Okafor die?"),
    ("What is the rent in Leeds?", "900 pounds.", "And the deposit?", "What is the deposit in Leeds?"),
    ("What is the fare for adults?", "5 euros.", "What about children?", "What is the fare for children?"),
    ("Who runs the shop in York?", "Ann Lee.", "How many work there?", "How many work in the shop in York?"),
    ("What is the weight of the pump?", "Two kilos.", "How do I clean it?", "How do I clean the pump?"),
    ("What is the price of the lamp?", "3 euros.", "Who sells it?", "Who sells the lamp?"),
]
_CHINESE_EXAMPLES = [
    ("泳池几点开放？", "九点开放。", "那桑拿房呢？", "桑拿房几点开放？"),
    ("大桥是谁建的？", "大桥是林平建的。", "他哪年去世？", "林平哪年去世？"),
    ("铁塔有多高？", "高四十米。", "发票由谁签字？", "发票由谁签字？"),
    ("水泵有多重？", "两公斤。", "它怎么清洗？", "水泵怎么清洗？"),
    ("成人的票价是多少？", "五元。", "儿童呢？", "儿童的票价是多少？"),
]


def checked_history(history: Sequence[Exchange]) -> list[Exchange]:
    if not isinstance(history, list | tuple) or not all(
        isinstance(each, list | tuple) and len(each) == 2 for each in history
    ):
        raise InputError("history should be a list of pairs, each of a question and its answer.")
    for text in (text for exchange in history for text in exchange):
        check_text(text, "A question or answer of the history")
    return list(history)


def standing_alone(question: str, last: Exchange, model: Model) -> str:
    """The question as it was typed, unless the model's version loses none of its words and invents none."""
    earlier = last[0][:_LONGEST], without_markers(last[1])[:_LONGEST]
    messages: list[Message] = [{"role": "system", "content": _SYSTEM}]
    for *texts, alone in _EXAMPLES if is_latin(question) else _CHINESE_EXAMPLES:
        messages += [_asking(*texts), {"role": "assistant", "content": alone}]
    messages.append(_asking(*earlier, question))
    try:
        reply = model.respond(
            messages, temperature=0.0, max_tokens=_MOST_TOKENS, variables={"enable_thinking": False}
        )
        written = reply.text.strip()
    except ContextError:
        return question
    said, typed, known = (single_words(text) for text in (written, question, " ".join(earlier)))
    is_faithful = typed <= said <= typed | known and not crosses_scripts(written, question)
    return written if is_faithful and written.endswith(("?", "？")) else question


def _asking(question: str, answer: str, follow_up: str) -> Message:
    return {"role": "user", "content": f"Q: {question}\nA: {answer}\nFollow-up: {follow_up}"}
