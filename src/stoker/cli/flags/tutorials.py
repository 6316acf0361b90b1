"""The flags of llama.cpp's tutorials that Stoker has no option for. Each is passed over, or refused."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import typer

from stoker.cli.output.display import note


class _Flag(NamedTuple):
    values: str  # a pattern for the word that may follow it
    why: str = ""  # is said, unless the flag asks for what Stoker does anyway
    is_refused: bool = False  # since the result would be another than was meant
    same: str = ""  # a pattern for the values that need no word


_ANY, _NONE, _SWITCH = ".*", "(?!)", "on|off|auto|0|1|true|false"
_ALL_LAYERS = "9999"
_LAYER_FLAGS = ("-ngl", "--gpu-layers", "--n-gpu-layers")
_FROM_FILE = _Flag(_ANY, "Stoker takes that from the model's file", True)
_BY_FLAGS = {
    "--jinja --metrics -cb --cont-batching --no-context-shift --no-warmup --kv-unified -kvu": _Flag(_NONE),
    "--webui --mmap -cnv --conversation -i --interactive -st --single-turn --no-mmproj": _Flag(_NONE),
    "--no-display-prompt --cache-prompt --swa-full": _Flag(_NONE),
    "-fa --flash-attn --fit --color": _Flag(_SWITCH),
    "-np --parallel": _Flag(_ANY),  # requests are batched as they come, and each may use the whole context
    "-ngl --gpu-layers --n-gpu-layers -ncmoe --n-cpu-moe": _Flag(
        _ANY, "this model goes to a GPU as far as it fits", same="0|all|auto"
    ),
    "-ngld --gpu-layers-draft": _Flag(_ANY, "a draft follows -ngl"),
    "-dev --device": _Flag(_ANY, "for this command, STOKER_DEVICE names the device", same="none"),
    "-sm --split-mode -ts --tensor-split -mg --main-gpu": _Flag(
        _ANY, "a model uses one GPU, which --device names"
    ),
    "-ot --override-tensor": _Flag(_ANY, "--n-cpu-moe keeps experts on the CPU"),
    "-cmoe --cpu-moe": _Flag(_NONE),
    "-nkvo --no-kv-offload": _Flag(_NONE, "a layer's keys and values lie where it runs"),
    "-ub --ubatch-size": _Flag(_ANY, "-b gives the tokens of one step"),
    "-tb --threads-batch --threads-http": _Flag(_ANY, "-t gives the threads"),
    "--cache-reuse": _Flag(_ANY, "the prefix cache is always on, and shifts no tokens"),
    "-cram --cache-ram": _Flag(_ANY, "--cache-memory gives the prefix cache's size"),
    "--draft-max --draft-min --draft-p-min --spec-type": _Flag(_ANY, "Stoker measures how far to guess"),
    "--keep": _Flag(_ANY, "a reply ends when the context is full"),
    "--context-shift": _Flag(_NONE, "a reply ends when the context is full"),
    "--numa --prio --poll -dt --defrag-thold -to --timeout": _Flag(_ANY, "Stoker has no such setting"),
    "--slots --no-slots --props --no-webui": _Flag(_NONE, "Stoker's routes are always the same"),
    "-v --verbose --log-disable --log-timestamps --log-prefix": _Flag(_NONE, "the log has one level"),
    "--log-file": _Flag(_ANY, "the log goes to standard error"),
    "--samplers --sampling-seq": _Flag(_ANY, "the samplers have one order, and each is off at its default"),
    "--reasoning-format": _Flag(_ANY, "reasoning always comes apart from the answer", same="auto|deepseek"),
    "--chat-template --chat-template-file --no-jinja": _Flag(
        _ANY, "Stoker uses the model's template. For another, give stoker create a TEMPLATE", True
    ),
    "--chat-template-kwargs --reasoning-budget --reasoning -rea": _Flag(
        _ANY, "give chat_template_kwargs or enable_thinking in the request", True, "-1|auto"
    ),
    "--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale --yarn-orig-ctx": _FROM_FILE,
    "--override-kv --pooling": _FROM_FILE,
    "-hff --hf-file --hf-repo -hfr": _Flag(_ANY, "write -hf org/repo:FILE.gguf", True),
    "-hft --hf-token": _Flag(_ANY, "set HF_TOKEN", True),
    "--lora-scaled": _Flag(_ANY, "write --lora ADAPTER --lora-scale NUMBER", True),
    "--ssl-key-file --ssl-cert-file": _Flag(_ANY, "Stoker speaks plain HTTP. Put a proxy before it", True),
    "--api-key-file": _Flag(_ANY, "set STOKER_API_KEY", True),
}
_FLAGS = {flag: meaning for flags, meaning in _BY_FLAGS.items() for flag in flags.split()}
_KINDS = {
    "--embedding": "--embedder",
    "--embeddings": "--embedder",
    "--rerank": "--reranker",
    "--reranking": "--reranker",
}
_MODEL: Collection[str] = ("-m", "--model", "-hf")


def without_tutorial_flags(words: Sequence[str], takes_value: Mapping[str, bool]) -> list[str]:
    """`takes_value` has the command's own flags. With `--embeddings` or `--reranking`, -m is of that kind."""
    kind = next((own for word in words if (own := _KINDS.get(word)) in takes_value), None)
    kept: list[str] = []
    waiting = list(reversed(words))
    while waiting and waiting[-1] != "--":
        word = waiting.pop()
        flag, equals, value = word.partition("=")
        if word in ("-cmoe", "--cpu-moe") and "-ncmoe" in takes_value:
            kept += ["-ncmoe", _ALL_LAYERS]
        elif word in takes_value and word in _LAYER_FLAGS and waiting[-1:] in (["all"], ["auto"]):
            kept += [word, _ALL_LAYERS if waiting.pop() == "all" else "-1"]
        elif word in takes_value:
            kept += [kind if kind and word in _MODEL else word]
            kept += [waiting.pop()] if takes_value[word] and waiting else []
        elif flag not in takes_value and (meaning := _FLAGS.get(flag)):
            if not equals and waiting and re.fullmatch(meaning.values, waiting[-1], re.DOTALL):
                value = waiting.pop()
            if meaning.why and not (meaning.same and re.fullmatch(meaning.same, value)):
                if meaning.is_refused:
                    raise typer.TyperException(f"There is no option {flag}: {meaning.why}.")
                note(f"{flag} has no effect: {meaning.why}.")
        elif not (kind and word in _KINDS):
            kept.append(word)
    return kept + waiting[::-1]
