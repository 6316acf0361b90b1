"""llama-server's own completions, of a text or of a gap in one."""

import time
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field

from stoker import Model, TextDelta
from stoker.api.reply import source_of
from stoker.errors import InputError
from stoker.options import options_of
from stoker.server.errors import Json
from stoker.server.fields import Echoed, naming
from stoker.server.generate import Generation, Occasion, Request, Totals, infill_prompt
from stoker.server.protocols.logprobs import logprobs_in
from stoker.server.protocols.sampling import MAX_ALTERNATIVES, Limit, Sampled
from stoker.server.score import check_length


class Completing(Sampled):
    neutral: ClassVar = {
        **{name: values for name, values in Sampled.neutral.items() if name != "n_probs"},
        "post_sampling_probs": (False,),
        "image_data": ([],),
    }
    refused: ClassVar = {**Sampled.refused, "image_data": "Send images to /v1/chat/completions"}
    limits = ("n_predict", "max_tokens")

    n_predict: Limit | None = None
    max_tokens: Limit | None = None
    n_cmpl: int = Field(1, ge=1, le=2**31)
    n_probs: int = Field(0, ge=0, le=MAX_ALTERNATIVES)
    n_indent: int = Field(0, ge=0, description="It ends before a line with less indentation.")
    t_max_predict_ms: float = Field(0, description="After this long, it ends with its line.")
    return_tokens: bool = False
    response_fields: list[str] = Field([], max_length=100)

    @property
    def only_reads(self) -> bool:
        """Editors send such a request to fill the prefix cache."""
        return 0 in (self.n_predict, self.max_tokens)

    def prompts(self, model: Model) -> list[str | list[int]]:
        raise NotImplementedError


class CompletionRequest(Completing):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "The sky is", "n_predict": 32}]})

    prompt: str | Annotated[list[str | int | list[str | int]], Field(min_length=1, fail_fast=True)]

    def prompts(self, model: Model) -> list[str | list[int]]:
        """A list that has a token id is one prompt, and any other is several."""
        if isinstance(self.prompt, str):
            return [self.prompt]
        is_one = any(isinstance(part, int) for part in self.prompt)
        several: list[Any] = [self.prompt] if is_one else self.prompt
        return [each if isinstance(each, str) else _joined(each, model) for each in several]


class File(Echoed):
    filename: str = "tmp"
    text: str


class InfillRequest(Completing):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"input_prefix": "def f(", "input_suffix": "):", "n_predict": 32}]}
    )

    input_prefix: str
    input_suffix: str
    input_extra: list[File] = Field([], max_length=4096, fail_fast=True)
    prompt: str = Field("", description="More of the prefix.")

    def prompts(self, model: Model) -> list[str | list[int]]:
        files = [(file.filename, file.text) for file in self.input_extra]
        return [infill_prompt(model, self.input_prefix + self.prompt, self.input_suffix, files, self.most)]


def _joined(parts: list[Any], model: Model) -> list[int]:
    check_length("prompt", "".join(part for part in parts if isinstance(part, str)))
    tokens: list[int] = []
    for place, part in enumerate(parts):
        if isinstance(part, list):
            raise InputError("prompt has both token ids and lists. Give one prompt, or a list of them.")
        tokens += [part] if isinstance(part, int) else model.tokenizer.encode(part, not place, True)
    return tokens


def sampling_of(model: Model, given: Json) -> Json:
    """By llama.cpp's names."""
    sampling = model.defaults.changed(**given)
    named = {name: (option.fields or name).split()[0] for name, option in options_of(sampling).items()}
    return {theirs: getattr(sampling, name) for name, theirs in named.items() if name != "logit_bias"}


class Completion:
    """Making one checks the request and starts its replies. Then read it in one of the two ways."""

    def __init__(self, request: Completing, occasion: Occasion) -> None:
        self._request, self._occasion, model = request, occasion, occasion.model
        with naming("prompt"):
            self._settings = request.settings(model) | {"logprobs": request.n_probs or None}
            prompts = request.prompts(model)
        self._settings |= {"max_tokens": 1} if request.only_reads else {}
        asked = Request(
            lambda _: self._settings,
            prompts=prompts,
            n=request.n_cmpl,
            input_field="prompt",
            setting_fields={"schema": "json_schema"},
        )
        self._generation = Generation(asked, occasion)

    def whole(self) -> Json | list[Json]:
        results = []
        for index in range(len(self._generation.replies)):
            *pieces, last = self._pieces(index)
            last["content"] = "".join(piece["content"] for piece in pieces)
            if self._request.return_tokens:
                last["tokens"] = self._generation.replies[index].tokens[: last["tokens_predicted"]]
            if self._request.n_probs:
                last["completion_probabilities"] = [
                    x for each in pieces for x in each["completion_probabilities"]
                ]
            results.append(self._chosen(last))
        return results if results[1:] else results[0]

    def events(self) -> Iterator[Json]:
        for index in range(len(self._generation.replies)):
            for piece in self._pieces(index):
                yield self._chosen(piece) if piece["stop"] else piece

    def _pieces(self, index: int) -> Iterator[Json]:
        request, reply, tokenizer = (
            self._request,
            self._generation.replies[index],
            self._occasion.model.tokenizer,
        )
        lines = _Lines(request.n_indent, request.t_max_predict_ms / 1000)
        for event in self._generation.events(index):
            if not isinstance(event, TextDelta) or request.only_reads:
                continue
            piece = {"index": index, "content": lines.kept(event.text), "stop": False}
            piece["tokens"] = list(
                source_of(reply).outcome().tokens[event.positions.start : event.positions.stop]
            )
            if request.n_probs:
                piece["completion_probabilities"] = logprobs_in(reply, [event], tokenizer, ids=True)
            yield piece
            if lines.have_ended:
                reply.close()
                break
        yield self._ending(index, lines)

    def _ending(self, index: int, lines: "_Lines") -> Json:
        request, model = self._request, self._occasion.model
        outcome = (
            self._generation.replies[index].outcome if lines.have_ended else self._generation.outcome(index)
        )
        is_cut = outcome.finish_reason != "stop" or request.only_reads
        usage, own = outcome.usage, {"seed": self._settings["seed"], "n_predict": request.most or -1}
        return {
            "index": index,
            "content": "",
            "tokens": [],
            "stop": True,
            "model": self._occasion.name,
            "tokens_predicted": 0 if request.only_reads else usage.completion_tokens,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "generation_settings": sampling_of(model, self._settings) | own | {"n_ctx": model.context},
            "prompt": self._generation.prompt(index // request.n_cmpl)[0],
            "has_new_line": lines.has_new_line,
            "truncated": usage.total_tokens >= model.internals.engine.capacity,
            "stop_type": "limit" if is_cut else "word" if outcome.stop else "eos",
            "stopping_word": outcome.stop or "",
            "timings": Totals.of([outcome]).timings(),
        }

    def _chosen(self, result: Json) -> Json:
        """A field within another is named by both, with a slash."""
        inner = {
            f"{key}/{name}": x
            for key in ("generation_settings", "timings")
            for name, x in result[key].items()
        }
        fields, known = self._request.response_fields, result | inner
        return {name: known[name] for name in fields if name in known} if fields else result


class _Lines:
    """Ends a suggestion where an editor wants: before a line that leaves the block, or when time is up."""

    def __init__(self, least_indent: int, seconds: float) -> None:
        self._least, self._seconds = least_indent, seconds
        self._started: float | None = None
        self._indent: int | None = None  # while a line has only white space
        self.has_new_line = self.have_ended = False

    def kept(self, text: str) -> str:
        self._started = self._started or time.monotonic()
        for place, character in enumerate(text):
            if character == "\n":
                self._indent, self.has_new_line = 0, True
                self.have_ended |= 0 < self._seconds < time.monotonic() - self._started
            elif self._indent is not None and character in " \t":
                self._indent += 1
            elif self._indent is not None and character != "\r":
                if self._indent < self._least:
                    self.have_ended = True
                    return text[:place]
                self._indent = None
        return text
