"""Completions of raw text or tokens, with no chat template."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from stoker import Model, TextDelta, Tokenizer
from stoker.api.likelihood import prompt_logprobs
from stoker.engine.sampler import TokenLogprob
from stoker.server.errors import ApiError, Json
from stoker.server.fields import naming
from stoker.server.generate import Generation, Occasion, Request, infill_prompt
from stoker.server.protocols.logprobs import token_text
from stoker.server.protocols.openai.answers import Answer, chunks, head_of, totals
from stoker.server.protocols.sampling import MAX_ALTERNATIVES, Limit, Sampled

_USUAL_TOKENS = 16  # as OpenAI has it
_SOME = Field(min_length=1, fail_fast=True)
Tokens = Annotated[list[int], _SOME]


class CompletionRequest(Sampled):
    model_config = ConfigDict(json_schema_extra={"examples": [{"prompt": "The sky is", "max_tokens": 32}]})
    limits = ("max_tokens", "n_predict")

    prompt: str | Tokens | Annotated[list[str], _SOME] | Annotated[list[Tokens], _SOME]
    max_tokens: Limit | None = None
    n_predict: Limit | None = None
    n: int = Field(1, ge=1, le=2**31)
    best_of: int | None = Field(None, description="It can only be the same as n.")
    suffix: str = Field("", description="The text after the gap that is to be filled.")
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=MAX_ALTERNATIVES)

    @property
    def most(self) -> int | None:
        given = self.n_predict if self.max_tokens is None else self.max_tokens
        return _USUAL_TOKENS if given is None else None if given < 0 else given

    def neutral_request(self, model: Model) -> Request:
        if self.best_of not in (None, self.n):
            raise ApiError(400, "best_of: Stoker gives every choice that it makes. Use n.", param="best_of")
        one = isinstance(self.prompt, str) or isinstance(self.prompt[0], int)
        prompts: Sequence[Any] = [self.prompt] if one else self.prompt
        if self.suffix:
            if self.echo or not all(isinstance(prompt, str) for prompt in prompts):
                raise ApiError(
                    400, "suffix: It goes with prompts that are text, and no echo.", param="suffix"
                )
            with naming("suffix"):
                prompts = [infill_prompt(model, prompt, self.suffix, (), self.most) for prompt in prompts]
        return Request(
            lambda model: self.settings(model) | {"logprobs": self.logprobs},
            prompts=prompts,
            n=self.n,
            input_field="prompt",
            setting_fields={"schema": "json_schema"},
        )


class CompletionAnswer(Answer):
    """The choices of the first prompt come first."""

    def __init__(self, request: CompletionRequest, occasion: Occasion) -> None:
        self._request, self._occasion, self._tokenizer = request, occasion, occasion.model.tokenizer
        self._scored: dict[int, list[TokenLogprob]] = {}
        self._generation = Generation(request.neutral_request(occasion.model), occasion)
        self._head = head_of(occasion, "cmpl", "text_completion")

    def whole(self) -> Json:
        choices = []
        for index in range(len(self._generation.replies)):
            pieces = list(self._pieces(index))
            choice = pieces[-1] | {"text": "".join(piece["text"] for piece in pieces)}
            if lists := choice["logprobs"]:
                choice["logprobs"] = {key: [x for p in pieces for x in p["logprobs"][key]] for key in lists}
            choices.append(choice)
        return self._head | {"choices": choices} | totals(self._generation)

    def events(self) -> Iterator[Json]:
        choices = map(self._pieces, range(len(self._generation.replies)))
        return chunks(self._head, choices, self._generation, self._request.stream_options.include_usage)

    def _pieces(self, index: int) -> Iterator[Json]:
        request, reply, number = self._request, self._generation.replies[index], index // self._request.n
        prompt = self._generation.prompt(number)[0]

        def piece(text: str, logprobs: Json, reason: str | None = None) -> Json:
            shown = None if request.logprobs is None else logprobs
            return {"index": index, "text": text, "logprobs": shown, "finish_reason": reason}

        if request.echo:
            yield piece(prompt, {} if request.logprobs is None else self._echoed(number, request.logprobs))
        lists, given = _Lists(self._tokenizer, len(prompt)), 0
        for event in self._generation.events(index):
            if isinstance(event, TextDelta):
                given = event.positions.stop
                yield piece(event.text, lists.of(reply.logprobs_of(event)))
        outcome = self._generation.outcome(index)
        # Evaluation harnesses count on an entry for each token that was drawn, though it gave no text.
        rest = [*outcome.logprobs[given:], *filter(None, [outcome.ending])] if request.echo else []
        yield piece("", lists.of(rest), outcome.finish_reason)

    def _echoed(self, number: int, alternatives: int) -> Json:
        (prompt, tokens), occasion = self._generation.prompt(number), self._occasion
        if number not in self._scored:
            self._scored[number] = prompt_logprobs(occasion.model, tokens, alternatives, occasion.cancelled)
        lists = _Lists(self._tokenizer, 0)
        echoed = lists.of([TokenLogprob(tokens[0], 0, ()), *self._scored[number]])
        echoed["token_logprobs"][0] = echoed["top_logprobs"][0] = None  # nothing came before it
        added = lists.offset - len(prompt)  # by the tokenizer: a start token, or a space
        return echoed | {"text_offset": [max(offset - added, 0) for offset in echoed["text_offset"]]}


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
