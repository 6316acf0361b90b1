"""What an operator decides: the address, the models and the limits. The TOML file has the same names."""

import ipaddress
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    create_model,
    model_validator,
)

from stoker import options
from stoker.options import Loading, options_of
from stoker.sources.defaults import DEFAULT_EMBEDDER, DEFAULT_MODEL, DEFAULT_RERANKER
from stoker.sources.ollama.parameters import as_settings, refuse_parameter
from stoker.system.sizes import parse_size

Kind = Literal["chat", "embedding", "rerank", "scorer"]

_DEFAULTS: dict[Kind, str] = {
    "chat": DEFAULT_MODEL,
    "embedding": DEFAULT_EMBEDDER,
    "rerank": DEFAULT_RERANKER,
}
OLLAMA_PORT = 11434
# Those that Ollama allows: pages from this machine, and desktop programs.
_LOCAL_ORIGINS = (
    r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?|https?://tauri\.localhost"
    r"|(app|tauri|vscode-webview|vscode-file)://[^/]*"
)
_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_FOR_EVER = 10**6 * 4  # seconds: a longer wait overflows Windows' timers


def _bytes(size: object) -> object:
    return parse_size(size, "It") if isinstance(size, str) and size != "0" else size


def _key(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("A key is one or more ASCII characters, with no space")
    return key


def _origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[\w+.-]+://[^/\s]+/?", origin):
        raise ValueError("An origin is a scheme and a host, such as http://localhost:3000, or *")
    return origin.lower().removesuffix("/")


def seconds_of(given: object) -> float:
    """A number, or a duration such as 1h30m. Below zero it is for ever."""
    text = given.strip() if isinstance(given, str) else ""
    if re.fullmatch(rf"[-+]?(?:{_NUMBER}(?:{'|'.join(_UNITS)}))+", text):
        parts = re.findall(rf"({_NUMBER})({'|'.join(_UNITS)})", text)
        given = sum(float(count) * _UNITS[unit] for count, unit in parts) * (-1 if text[0] == "-" else 1)
    elif re.fullmatch(rf"[-+]?{_NUMBER}", text):
        given = float(text)
    if not isinstance(given, int | float) or isinstance(given, bool):
        raise ValueError("Give seconds, or a duration such as 30s, 5m or 1h; -1 is for ever")
    return float(given) if 0 <= given < _FOR_EVER else math.inf


def _sampling(given: dict[str, Any]) -> dict[str, Any]:
    if "context" in (settings := as_settings(given, refuse_parameter)):
        raise ValueError("The context belongs under [chat]")
    return settings


KeepAlive = Annotated[float, PlainValidator(seconds_of, json_schema_input_type=str | float)]
Size = Annotated[NonNegativeInt, BeforeValidator(_bytes)]
Key = Annotated[str, AfterValidator(_key)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Limits(_Settings):
    body_bytes: Size = 64 << 20  # a conversation sends all its photographs again
    upload_bytes: Size = 128 << 20  # of a document that is PUT
    stored_bytes: Size = 64 << 20  # of the responses that later requests may refer to
    nesting: Annotated[int, Field(ge=8, le=200)] = 64
    values: PositiveInt = 1 << 20  # in one body's JSON
    documents: PositiveInt = 4096  # or texts to embed, in one request
    choices: PositiveInt = 128  # replies to one request
    queue: Annotated[int, Field(ge=1, le=4096)] = 128  # requests that one model holds, running or waiting
    stall_seconds: Seconds = 30  # for which a client may neither send nor read
    drain_seconds: Seconds = 300  # that running requests get after SIGTERM


if TYPE_CHECKING:

    class _Loading(_Settings):
        threads: int | None = None
        device: str | None = None
        gpu_layers: int | None = None
        draft: str | None = None
        lora: str | None = None
else:
    _TYPES = {int: PositiveInt, options.Size: Size}
    _Loading = create_model(
        "Loading",
        __base__=_Settings,
        **{
            name: (
                (
                    NonNegativeInt
                    if each.type is int and each.within and not each.within[0]
                    else _TYPES.get(each.type, each.type)
                )
                | None,
                None,
            )
            for name, each in options_of(Loading).items()
        },
    )


class Options(_Loading):
    """Arguments of `stoker.load`, and of the other kinds' classes."""

    query_input: str | None = None

    def options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields), exclude_none=True)


class ModelConfig(Options):
    source: Annotated[str, Field(min_length=1)]
    name: Annotated[str, Field(min_length=1, max_length=200)]
    kind: Kind = "chat"
    aliases: tuple[str, ...] = ()  # patterns, with * for any text
    lazy: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_source(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(source := given.get("source"), str):
            return {"name": name_of(source)} | given
        return given

    @model_validator(mode="after")
    def _has_only_its_own_options(self) -> Self:
        own = {name for name, option in options_of(Loading).items() if self.kind in option.kinds}
        if foreign := self.options().keys() - own - ({"query_input"} if self.kind == "scorer" else set()):
            raise ValueError(f"A model of the kind {self.kind} takes no {' or '.join(sorted(foreign))}")
        return self


class Config(_Settings):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Port = 8080
    grpc_port: Port | None = None
    api_key: Key | None = Field(default=None, repr=False)
    admin_key: Key | None = Field(default=None, repr=False)
    no_api_key: bool = False
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()
    log_prompts: bool = False
    threads: PositiveInt | None = None
    models: tuple[ModelConfig, ...] = ()
    chat: Options = Options()  # for each chat model that does not say otherwise
    sampling: Annotated[dict[str, Any], AfterValidator(_sampling)] = {}  # defaults, over the models' own
    default_models: bool = True
    store: bool = False  # whether every model of the store is served too
    keep_alive: KeepAlive = 300  # seconds for which such a model stays loaded when idle
    models_dir: Path | None = None
    library: Path | None = None
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _has_no_name_twice(self) -> Self:
        names = [model.name.casefold() for model in self.models]
        if twice := next(
            (model.name for model in self.models if names.count(model.name.casefold()) > 1), None
        ):
            raise ValueError(
                f"Two models are named {twice}. Rename one, by --alias or by its name in the file"
            )
        return self

    @property
    def local_origins(self) -> str | None:
        """A pattern for those that are allowed unasked."""
        return _LOCAL_ORIGINS if self.port == OLLAMA_PORT else None

    @property
    def encoder_device(self) -> str | None:
        """Embedders and rerankers go where chat models do, and `-ngl 0` keeps them off the GPU too."""
        return "cpu" if self.chat.gpu_layers == 0 else self.chat.device

    def with_defaults(self) -> Self:
        """A kind that has no model gets the default one."""
        taken = {model.kind for model in self.models} | {model.name for model in self.models}
        added = tuple(
            ModelConfig(source=source, name=name_of(source), kind=kind, lazy=True)
            for kind, source in _DEFAULTS.items()
            if self.default_models and not taken & {kind, name_of(source)}
        )
        return self.model_copy(update={"models": self.models + added, "default_models": False})


def name_of(source: str) -> str:
    """The last part of a path or a hub name, without a file's suffix."""
    last = re.split(r"[/\\]", source.rstrip("/\\"))[-1]
    last = Path(source).resolve().name if last in (".", "..") else last
    return re.sub(r"(-00001-of-\d{5})?\.(gguf|onnx)$", "", last, flags=re.IGNORECASE) or source


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
