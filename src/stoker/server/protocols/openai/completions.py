"""Completions of raw text or tokens, with no chat template."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, Field

from stoker import ContextError, TextDelta, Tokenizer
from stoker.api.likelihood import prompt_logprobs
from stoker.engine.sampler import TokenLogprob
from stoker.server.errors import ApiError
from stoker.server.protocols.openai.answers import (
    Answer,
    Json,
    Occasion,
    chunks,
    outcome_of,
    token_text,
    totals,
)
from stoker.server.protocols.openai.fields import naming
from stoker.server.protocols.openai.sampling import MAX_ALTERNATIVES, Limit, Sampled

_USUAL_TOKENS = 16  # as OpenAI has it
_SOME = Field(min_length=1, fail_fast=True)
Tokens = Annotated[list[int], _SOME]


class CompletionRequest(Sampled):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "The sky is", "max_tokens": 32}]})
    neutral: ClassVar = {**Sampled.neutral, "suffix": ("",)}
    refused: ClassVar = {**Sampled.refused, "suffix": "Stoker does not fill in the middle of a text"}
    limits = ("max_tokens", "n_predict")

    prompt: str | Tokens | Annotated[list[str], _SOME] | Annotated[list[Tokens], _SOME]
    max_tokens: Limit | None = None
    n_predict: Limit | None = None
    n: int = Field(1, ge=1, le=2**31)
    best_of: int | None = Field(None, description="It can only be the same as n.")
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)

    @property
    def most(self) -> int | None:
        given = self.n_predict if self.max_tokens is None else self.max_tokens
        return _USUAL_TOKENS if given is None else None if given < 0 else given

    @property
    def prompts(self) -> Sequence[Any]:
        one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        return [self.prompt] if one else self.prompt


class CompletionAnswer(Answer):
    """The choices of the first prompt come first."""

    def __init__(self, request: CompletionRequest, occasion: Occasion) -> None:
        self._request, self._occasion, self._tokenizer = request, occasion, occasion.model.tokenizer
        self._prompts: dict[int, tuple[str, list[int]]] = {}
        self._scored: dict[int, list[TokenLogprob]] = {}
        model, n = occasion.model, request.n
        if request.best_of not in (None, n):
            raise ApiError(400, "best_of: Stoker gives every choice that it makes. Use n.", param="best_of")
        with naming("prompt", schema="json_schema"):
            settings: Json = request.settings(model) | {"logprobs": request.logprobs}
            self.replies = occasion.start(
                len(request.prompts) * n,
                lambda index: model.generate(self._prompt(index // n)[1], choice_index=index % n, **settings),
                "n" if n > 1 else "prompt",
            )

    def whole(self) -> Json:
        choices = []
        for index in range(len(self.replies)):
            pieces = list(self._pieces(index))
            choice = pieces[-1] | {"text": "".join(piece["text"] for piece in pieces)}
            if lists := choice["logprobs"]:
                choice["logprobs"] = {key: [x for p in pieces for x in p["logprobs"][key]] for key in lists}
            choices.append(choice)
        return self._head() | {"choices": choices} | self._totals()

    def events(self) -> Iterator[Json]:
        choices = map(self._pieces, range(len(self.replies)))
        return chunks(self._head(), choices, self._totals, self._request.stream_options.include_usage)

    def _prompt(self, number: int) -> tuple[str, list[int]]:
        if number not in self._prompts:
            given, tokenizer = self._request.prompts[number], self._tokenizer
            if isinstance(given, str):
                self._occasion.check_length([given])
                self._prompts[number] = given, tokenizer.encode(given, add_special=True, parse_special=True)
            elif len(given) > (context := self._occasion.model.context):
                raise ContextError(
                    f"The prompt has {len(given)} tokens, but the context holds {context}. Shorten it."
                )
            else:
                self._prompts[number] = tokenizer.decode(given, special=True), given
        return self._prompts[number]

    def _pieces(self, index: int) -> Iterator[Json]:
        request, reply, number = self._request, self.replies[index], index // self._request.n
        prompt = self._prompt(number)[0]

        def piece(text: str, logprobs: Json, reason: str | None = None) -> Json:
            shown = None if request.logprobs is None else logprobs
            return {"index": index, "text": text, "logprobs": shown, "finish_reason": reason}

        if request.echo:
            yield piece(prompt, {} if request.logprobs is None else self._echoed(number, request.logprobs))
        lists, given = _Lists(self._tokenizer, len(prompt)), 0
        for event in reply.events():
            if isinstance(event, TextDelta):
                given = event.positions.stop
                yield piece(event.text, lists.of(reply.logprobs_of(event)))
        outcome = outcome_of(reply)
        # Evaluation harnesses count on an entry for each token that was drawn, though it gave no text.
        rest = [*outcome.logprobs[given:], *filter(None, [outcome.ending])] if request.echo else []
        yield piece("", lists.of(rest), outcome.finish_reason)

    def _echoed(self, number: int, alternatives: int) -> Json:
        (prompt, tokens), occasion = self._prompt(number), self._occasion
        if number not in self._scored:
            self._scored[number] = prompt_logprobs(occasion.model, tokens, alternatives, occasion.cancelled)
        lists = _Lists(self._tokenizer, 0)
        echoed = lists.of([TokenLogprob(tokens[0], 0, ()), *self._scored[number]])
        echoed["token_logprobs"][0] = echoed["top_logprobs"][0] = None  # nothing came before it
        added = lists.offset - len(prompt)  # by the tokenizer: a start token, or a space
        return echoed | {"text_offset": [max(offset - added, 0) for offset in echoed["text_offset"]]}

    def _head(self) -> Json:
        occasion = self._occasion
        return {
            "id": f"cmpl-{occasion.id}",
            "object": "text_completion",
            "created": occasion.created,
            "model": occasion.name,
        }

    def _totals(self) -> Json:
        return totals(self.replies, self._request.n)


class _Lists:
    """Log-probabilities in their older form. Offsets count characters, from the start of the prompt."""

    def __init__(self, tokenizer: Tokenizer, offset: int) -> None:
        self._tokenizer, self.offset = tokenizer, offset
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def of(self, chosen: Iterable[TokenLogprob]) -> Json:
        lists: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for each in chosen:
            likeliest = (*each.top, (each.token, each.logprob))
            lists["tokens"].append(token_text(self._tokenizer, each.token))
            lists["token_logprobs"].append(each.logprob)
            top: dict[str, float] = {}
            for token, logprob in likeliest:  # two tokens may have one text
                top.setdefault(token_text(self._tokenizer, token), logprob)
            lists["top_logprobs"].append(top)
            lists["text_offset"].append(self.offset)
            self.offset += len(self._decoder.decode(self._tokenizer.piece(each.token)))
        return lists
