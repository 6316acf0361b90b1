"""Which tokens begin, end and pad a text, gathered from the four files that may say so."""

from collections.abc import Mapping
from typing import Any

from stoker.convert.vocabulary.pretokenizers import steps
from stoker.errors import UnsupportedError, warn
from stoker.files.metadata import Metadata

# transformers' name for each role, and GGUF's.
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def special_metadata(
    texts: list[str], tokenizer: Metadata, settings: Metadata, config: Metadata, generation: Metadata
) -> dict[str, Any]:
    """Keys under `tokenizer.ggml`. The tokenizer's own word counts for more than the model's."""
    numbers = {text: number for number, text in enumerate(texts)}
    ids: dict[str, int] = {}
    for theirs, ours in _ROLES.items():
        named = settings.get(f"{theirs}_token")
        text = named["content"] if isinstance(named, Mapping) else named
        found = [numbers[text]] if text in numbers else _listed(theirs, len(texts), config, generation)
        if found:
            ids[ours] = found[0]

    # Without a tokenizer.json the vocabulary is SentencePiece's, where a BOS token is the custom.
    added = {"bos": not tokenizer and "bos" in ids, "eos": False}
    endings = _listed("eos", len(texts), generation, config)
    for role, text in _wrapping_tokens(tokenizer).items():
        added[role] = True
        # Qwen3-Embedding appends another token than its EOS. GGUF can only append the EOS.
        if role == "eos" and "eos" in ids and ids["eos"] not in endings:
            endings.insert(0, ids["eos"])
        ids[role] = numbers[text]
    ids |= _other_endings(texts, ids.get("eos"), endings)

    values: dict[str, Any] = {f"{role}_token_id": number for role, number in ids.items()}
    for role, default in added.items():
        values[f"add_{role}_token"] = settings.flag(f"add_{role}_token", default) and role in ids
    return values


def pair_metadata(tokenizer: Metadata) -> dict[str, Any]:
    """How an encoder's post-processor joins two texts. llama.cpp reads only the first key."""
    for step in steps(tokenizer.get("post_processor")):
        match step:
            case {"type": "BertProcessing"}:
                return _pair(1, 1)
            case {"type": "RobertaProcessing"}:
                return _pair(2, 0)
            case {"pair": [_, {"Sequence": _}, *between, {"Sequence": second}, {"SpecialToken": end}]} if [
                part["SpecialToken"]["id"] for part in between
            ] in ([end["id"]], [end["id"]] * 2):
                return _pair(len(between), second["type_id"])
    return {}


def _pair(separators: int, second_type: int) -> dict[str, Any]:
    return {
        "add_sep_token": separators == 2,
        "pair.separator_count": separators,
        "pair.second_token_type": second_type,
    }


def _listed(role: str, size: int, *sources: Metadata) -> list[int]:
    """The ids that configurations give for a role. Some write -1, or one past the end, for none."""
    key, found = f"{role}_token_id", []
    for source in sources:
        value = source.get(key, [])
        for number in value if isinstance(value, list) else [value]:
            if type(number) is not int:
                raise source.wrong(key, "a token id or a list of them")
            if 0 <= number < size and number not in found:
                found.append(number)
    return found


def _wrapping_tokens(tokenizer: Metadata) -> dict[str, str]:
    """The tokens that the post-processor puts before ("bos") and after ("eos") a text."""
    wrapping: dict[str, str] = {}
    for step in steps(tokenizer.get("post_processor")):
        if step["type"] == "RobertaProcessing":
            wrapping = {"bos": step["cls"][0], "eos": step["sep"][0]}
        elif step["type"] == "TemplateProcessing" and _begins_as_glm(step["single"]):
            warn(
                "GGUF cannot record that a text begins with [gMASK]<sop>. The chat template writes that, "
                "but a raw prompt must begin with it."
            )
        elif step["type"] == "TemplateProcessing":
            role = "bos"
            for part in step["single"]:
                if "Sequence" in part:
                    role = "eos"
                elif role in wrapping:
                    raise UnsupportedError(
                        f"{tokenizer.origin} adds several {role} tokens; GGUF records one."
                    )
                else:
                    wrapping[role] = part["SpecialToken"]["id"]
    return wrapping


def _begins_as_glm(parts: list[dict[str, Any]]) -> bool:
    return [part.get("SpecialToken", {}).get("id") for part in parts] == ["[gMASK]", "<sop>", None]


def _other_endings(texts: list[str], eos: int | None, endings: list[int]) -> dict[str, int]:
    """GGUF has two more places for a token that ends a reply: end of turn, and end of message."""
    others = [number for number in endings if number != eos]
    if len(others) > 2:
        dropped = ", ".join(repr(texts[number]) for number in others[2:])
        warn(f"GGUF records three tokens that end a reply, so these are not recorded: {dropped}.")
    kept = sorted(others[:2], key=lambda number: ("eom" in texts[number]) - ("eot" in texts[number]))
    return dict(zip(("eot", "eom"), kept, strict=False))
