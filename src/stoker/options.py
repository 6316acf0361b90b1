"""Every option of loading a model and of shaping a reply, declared once.

Keyword arguments, flags, `/set`, the TOML file, request fields, a batch job's identity and the reference are
made from these records. Every command imports this, so it imports nothing heavy.
"""

# ruff: noqa: RUF009 - `_option` gives a field
import dataclasses
import math
import numbers
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from stoker.checks import number, whole_number
from stoker.errors import InputError
from stoker.system.cores import MAX_THREADS

KV_TYPES = ("F16", "Q8_0")
MAX_SEED = 2**64 - 1
MAX_COUNT = 2**31 - 1
_ENCODERS_TOO = ("chat", "embedding", "rerank")
_ELSEWHERE = {"response_format": "schema", "json_schema": "schema", "format": "schema"}


class Size(int):
    """Bytes, which a flag or a file writes as in 4G."""


@dataclass(frozen=True)
class Option:
    default: Any
    type: type  # as a flag, a file or a request writes it
    help: str
    flags: str = ""  # as llama.cpp names them. A switch that is on by default has the flag that turns it off
    metavar: str | None = None
    unset: int | None = None  # with this value, a flag leaves the default
    within: tuple[Any, Any] | None = None
    check: Callable[[Any], Any] | None = None  # in place of `within`

    # Of loading:
    kinds: Collection[str] = ("chat",)  # of the models that take it
    format: Literal["GGUF", "ONNX", None] = None  # if only one can take it
    changes_bits: bool = False  # so a batch job stores it, under this name
    for_draft: bool = False  # whether a draft model is loaded with it too

    # Of a reply:
    fields: str = ""  # its names in a request, if not its own
    in_request: tuple[Any, Any] | None = None  # its range there, if that is another
    remote: bool = True  # whether other servers take it too
    stated: str = ""  # the key under general.sampling by which a GGUF file gives its default

    def checked(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if self.check:
            return self.check(value)
        if self.within:
            return (number if self.type is float else whole_number)(name, value, *self.within)
        return bool(value) if self.type is bool else value


def _option(default: Any, type: type, help: str, flags: str = "", **more: Any) -> Any:
    option = Option(default, type, help, flags, **more)
    return dataclasses.field(default_factory=lambda: default, metadata={"option": option})


def options_of(*records: Any) -> dict[str, Option]:
    return {
        field.name: field.metadata["option"] for record in records for field in dataclasses.fields(record)
    }


def refuse_unknown(given: Collection[str], *records: type) -> None:
    known = options_of(*records)
    if name := next((name for name in given if name not in known), None):
        import difflib

        near = (
            [_ELSEWHERE[name]] if _ELSEWHERE.get(name) in known else difflib.get_close_matches(name, known, 1)
        )
        way_out = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(sorted(known))}."
        raise InputError(f"There is no setting {name!r}. {way_out}")


@dataclass(frozen=True)
class _Record:
    def __post_init__(self) -> None:
        for name, option in options_of(type(self)).items():
            object.__setattr__(self, name, option.checked(name, getattr(self, name)))

    def changed(self, **given: Any) -> Self:
        """By those of `given` that are this record's own. With None, an option stays as it is."""
        own = options_of(type(self))
        return dataclasses.replace(self, **{n: v for n, v in given.items() if n in own and v is not None})

    def where(self, chosen: Callable[[Option], object] = lambda option: True) -> dict[str, Any]:
        """The chosen options that are not at their defaults."""
        values = ((name, getattr(self, name), option) for name, option in options_of(type(self)).items())
        return {name: value for name, value, option in values if chosen(option) and value != option.default}


def _kv_type(name: object) -> str:
    if not isinstance(name, str) or name.upper() not in KV_TYPES:
        raise InputError(f"kv_type must be {' or '.join(KV_TYPES)}, not {name!r}.")
    return name.upper()


def device_name(name: object) -> str:
    text = {"none": "cpu", "opencl": "opencl:0"}.get(plain := str(name).strip().lower(), plain)
    if not re.fullmatch(r"auto|cpu|gpu|opencl:\d{1,3}", text):
        raise InputError(f"A device is auto, cpu, gpu, or one that stoker devices lists; not {name!r:.40}.")
    return text


def _biases(given: object) -> dict[int, float]:
    if not isinstance(given, Mapping):
        raise InputError("logit_bias must map token ids to numbers.")
    return {whole_number("A token id in logit_bias", token): _bias(bias) for token, bias in given.items()}


def _breakers(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(x, str) and len(x) <= 256 for x in given):
        raise InputError("dry_sequence_breakers must be a list of strings of up to 256 characters.")
    if len(given) > 256:
        raise InputError("dry_sequence_breakers has more than the limit of 256 strings.")
    return tuple(filter(None, given))


def _bias(bias: object) -> float:
    bans = isinstance(bias, numbers.Real) and bias == -math.inf
    return -math.inf if bans else number("A logit bias", bias, -1e9, 1e9)


# A declaration reads better as a paragraph than with an argument on each line.
# fmt: off
@dataclass(frozen=True)
class Loading(_Record):
    """How a model is loaded."""

    threads: int | None = _option(
        None, int, "How many threads; by default, one for each physical core.", "-t --threads",
        unset=-1, within=(1, MAX_THREADS), kinds=(*_ENCODERS_TOO, "scorer"), for_draft=True)
    context: int | None = _option(
        None, int, "The most tokens of prompt and reply, or of an input; by default the model's.",
        "-c --ctx-size --context", unset=0, within=(1, MAX_COUNT), kinds=_ENCODERS_TOO, changes_bits=True)
    batch: int | None = _option(
        None, int, "The most tokens of one step.", "-b --batch-size", within=(1, 8192))
    kv_type: str = _option(
        "F16", str, "F16, or Q8_0 to halve the memory of keys and values.", "--kv-type -ctk -ctv",
        metavar="TYPE", check=_kv_type, format="GGUF", changes_bits=True)
    kv_memory: int | None = _option(
        None, Size, "The most KV memory of a chat model; by default what the system has left.", "--kv-memory",
        within=(1, sys.maxsize))
    cache_memory: int = _option(
        1 << 30, Size, "The most of that for its prefix cache; by default 1G.", "--cache-memory",
        within=(0, sys.maxsize))
    draft: Any = _option(  # a source, or a loaded model
        None, str, "A small model of the same family, to guess ahead.", "-md --draft --model-draft",
        metavar="MODEL")
    mmproj: Any = _option(  # a path
        None, str, "The GGUF file of the model's vision tower, if it does not lie beside the model.",
        "--mmproj -mm", metavar="FILE", format="GGUF", changes_bits=True)
    image_tokens: int | None = _option(
        None, int, "The most tokens of one image. Fewer are faster, and show the model less.",
        "--image-tokens --image-max-tokens", within=(1, 16384), format="GGUF", changes_bits=True)
    lora: Any = _option(  # a source
        None, str, "A LoRA adapter: PEFT's folder, a hub name, or a GGUF file.", "--lora",
        metavar="ADAPTER", format="GGUF", changes_bits=True)
    lora_scale: float = _option(
        1.0, float, "How strongly the adapter acts; by default 1, as it was trained.", "--lora-scale",
        within=(-1000, 1000), format="GGUF", changes_bits=True)
    lora_any_base: bool = _option(
        False, bool, "Use an adapter that fits, even if it names another base model.", "--lora-any-base",
        format="GGUF")
    mmap: bool = _option(
        True, bool, "Read the file instead of mapping it.", "--no-mmap", format="GGUF", for_draft=True)
    mlock: bool = _option(
        False, bool, "Keep the weights from being swapped out.", "--mlock", format="GGUF", for_draft=True)
    weight_cache: bool = _option(
        False, bool, "Keep repacked weights in a file, which later runs map and share.", "--weight-cache",
        format="GGUF", for_draft=True)
    device: str | None = _option(
        None, str, "cpu, gpu, or one such as opencl:0; by default a GPU if it is faster.", "-dev --device",
        metavar="DEVICE", check=device_name, kinds=_ENCODERS_TOO, format="GGUF", for_draft=True)
    gpu_layers: int | None = _option(
        None, int, "How many layers run on the GPU; by default all that fit.",
        "-ngl --gpu-layers --n-gpu-layers", unset=-1, within=(0, MAX_COUNT), format="GGUF",
        for_draft=True)
    cpu_experts: int | None = _option(
        None, int, "How many of the first layers keep their experts on the CPU; by default as few as can.",
        "-ncmoe --n-cpu-moe --cpu-experts", within=(0, MAX_COUNT), format="GGUF")
    target: str | None = _option(
        None, str, "The instruction set of the kernels; by default the fastest that the CPU has.",
        format="GGUF", for_draft=True)
    provider: str | None = _option(
        None, str, "For an ONNX model: the execution provider; by default CPU.", "--provider",
        kinds=(*_ENCODERS_TOO, "scorer"), format="ONNX", changes_bits=True)
    optimization: str | None = _option(
        None, str, "For an ONNX model: none, basic, extended or (by default) all.", "--optimization",
        kinds=(*_ENCODERS_TOO, "scorer"), format="ONNX", changes_bits=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lora is None and self.lora_scale != 1:
            raise InputError("lora_scale is for an adapter. Name one with lora (--lora).")


@dataclass(frozen=True)
class Sampling(_Record):
    """How logits become a token.

    The order is: bias, penalties, top-n-sigma, top-k, temperature, typical, top-p, min-p, XTC.
    """

    temperature: float = _option(
        0.8, float, "How freely to draw; 0 takes the likeliest token.", "--temp --temperature",
        within=(0, 1000), in_request=(0, 2), stated="temp")
    top_k: int = _option(
        40, int, "Draw from this many likeliest tokens; 0 is all.", "--top-k",
        within=(0, MAX_COUNT), in_request=(-1, MAX_COUNT), stated="top_k")
    top_p: float = _option(
        0.95, float, "Draw from the likeliest, up to this total probability.", "--top-p",
        within=(0, 1), stated="top_p")
    min_p: float = _option(
        0.05, float, "Draw from those this likely, relative to the best.", "--min-p",
        within=(0, 1), stated="min_p")
    repetition_penalty: float = _option(
        1.0, float, "Discourage recent tokens, the prompt's too; 1 does not.", "--repeat-penalty",
        within=(0.001, 1000), fields="repeat_penalty repetition_penalty", stated="penalty_repeat")
    repetition_window: int = _option(
        64, int, "How many tokens are recent; -1 is all.", "--repeat-last-n",
        within=(-1, MAX_COUNT), fields="repeat_last_n", remote=False, stated="penalty_last_n")
    presence_penalty: float = _option(
        0.0, float, "Lower the logit of each token in the reply, once.", "--presence-penalty",
        within=(-1000, 1000), in_request=(-2, 2))
    frequency_penalty: float = _option(
        0.0, float, "Lower it for each time that the token is there.", "--frequency-penalty",
        within=(-1000, 1000), in_request=(-2, 2))
    logit_bias: Mapping[int, float] = _option(  # -inf bans a token
        {}, list, "Add to a token's logit, as in 42+1.5 or 42-inf.", "-l --logit-bias",
        metavar="ID+BIAS", check=_biases)
    typical_p: float = _option(
        1.0, float, "Draw from the most typical, up to this total probability.", "--typical --typical-p",
        within=(0, 1), fields="typical_p typ_p", remote=False)
    top_n_sigma: float = _option(
        0.0, float, "Draw from those within this many deviations of the best; 0 is all.",
        "--top-n-sigma --top-nsigma", within=(-1, 1000), remote=False)
    xtc_probability: float = _option(
        0.0, float, "How often to leave out the top choices, but for the least likely.", "--xtc-probability",
        within=(0, 1), remote=False, stated="xtc_probability")
    xtc_threshold: float = _option(
        0.1, float, "The probability from which a token is a top choice.", "--xtc-threshold",
        within=(0, 1), remote=False, stated="xtc_threshold")
    dynatemp_range: float = _option(
        0.0, float, "Let the temperature move this far, with the model's doubt.", "--dynatemp-range",
        within=(0, 1000), remote=False)
    dynatemp_exponent: float = _option(
        1.0, float, "The power to which that doubt is raised.", "--dynatemp-exp",
        within=(0, 1000), remote=False)
    dry_multiplier: float = _option(
        0.0, float, "Discourage repeating a stretch of text (DRY); 0 does not.", "--dry-multiplier",
        within=(0, 1000), remote=False)
    dry_base: float = _option(
        1.75, float, "How much that penalty grows with each token of the stretch.", "--dry-base",
        within=(1, 1000), remote=False)
    dry_allowed_length: int = _option(
        2, int, "How many tokens may repeat freely.", "--dry-allowed-length",
        within=(1, MAX_COUNT), remote=False)
    dry_penalty_last_n: int = _option(
        64, int, "How many tokens are searched for the stretch; -1 is all.", "--dry-penalty-last-n",
        within=(-1, MAX_COUNT), remote=False)
    dry_sequence_breakers: Sequence[str] = _option(
        ("\n", ":", '"', "*"), list, "A text that ends a stretch.", "--dry-sequence-breaker",
        check=_breakers, remote=False)
    mirostat: int = _option(
        0, int, "Use Mirostat 1 or 2, in place of every other way to narrow the draw.", "--mirostat",
        within=(0, 2), remote=False, stated="mirostat")
    mirostat_tau: float = _option(
        5.0, float, "The surprise that Mirostat aims at, in bits.", "--mirostat-ent --mirostat-tau",
        within=(0, 1000), remote=False, stated="mirostat_tau")
    mirostat_eta: float = _option(
        0.1, float, "How quickly Mirostat learns.", "--mirostat-lr --mirostat-eta",
        within=(0, 1000), remote=False, stated="mirostat_eta")

    def changed(self, **given: Any) -> Self:
        """Biases join those already there."""
        changed = super().changed(**given)
        return dataclasses.replace(changed, logit_bias={**self.logit_bias, **changed.logit_bias})


@dataclass(frozen=True)
class Replying(_Record):
    """Where a reply ends, and what comes with it."""

    max_tokens: int | None = _option(
        None, int, "The most tokens to generate; by default no limit.",
        "-n --predict --n-predict --max-tokens", unset=-1, within=(0, MAX_COUNT))
    min_tokens: int = _option(
        0, int, "The fewest tokens to generate.", "--min-tokens",
        unset=0, within=(0, MAX_COUNT), remote=False)
    stop: str | Sequence[str] | None = _option(
        None, list, r"End before this text; in a flag, \n is a line end.", "-r --stop --reverse-prompt")
    seed: int | None = _option(
        None, int, "The same seed gives the same reply; by default one is drawn.", "-s --seed",
        unset=-1, within=(0, MAX_SEED))
    choice_index: int = _option(
        0, int, "Replies with one seed and different indexes draw different numbers.",
        within=(0, MAX_COUNT), remote=False)
    logprobs: int | None = _option(
        None, int, "Give log-probabilities, with this many alternatives for each token.", remote=False)
    speculate: bool = _option(
        True, bool, "Guess no tokens ahead. It changes only the speed.", "--no-speculate", remote=False)
    cache: bool = _option(
        True, bool, "Neither read nor fill the prefix cache. It changes only the speed.", remote=False)


@dataclass(frozen=True)
class Form(_Record):
    """What an answer is held to. It can have one of these."""

    schema: Any = _option(
        None, str, "A JSON Schema, its text, or a Python type such as a Pydantic model.", remote=False)
    regex: str | None = _option(None, str, "A regular expression for the whole answer.", remote=False)
    choices: Sequence[str] | None = _option(None, list, "The answers allowed.", remote=False)
    grammar: str | None = _option(None, str, "A grammar, in GBNF or Lark.", remote=False)
# fmt: on


SETTINGS = (Sampling, Replying, Form)
"""Together, the keyword arguments of `generate` and `respond`."""
