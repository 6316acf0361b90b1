"""A request on the runner's thread: its tokens, its stream, and the choice of each next token."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from stoker.engine.drafts import Drafts, Guesser
from stoker.engine.engine import Engine
from stoker.engine.prompt import View
from stoker.engine.requests.generation import Choice, FinishReason, Generation
from stoker.engine.requests.masking import Masker
from stoker.engine.sampler import Sampler, log_probabilities
from stoker.engine.speculation import Lookup, Pace
from stoker.errors import InputError, StokerError
from stoker.models.device import LONGEST_STRIDE, Stride
from stoker.models.state import PAGE_TOKENS

_STRIDE_SECONDS = 0.04  # which readers and new requests hardly notice


class Job:
    def __init__(self, generation: Generation, engine: Engine, guesser: Guesser | None) -> None:
        self.generation = generation
        self.request = request = generation.request
        self.prompt = request.prompt
        self.tokens: list[int] = self.prompt.ids.tolist()
        self._prompt_length = len(self.tokens)
        self.stream = engine.stream()
        self.marks: set[int] = set()  # lengths at which a step ends, and the prefix cache gets the stream
        self.leader: tuple[Job, int] | None = None  # it waits for this job to reach this length
        self.awaited = False  # a job that is wanted waits for it
        self.outcome: FinishReason | BaseException | None = None if generation.limit else "length"
        self.masker = Masker(request.constraint, generation.wake) if request.constraint else None
        self._engine = engine
        self._sampler = Sampler(
            engine.decoder.device, request.sampling, self.tokens, request.seed, request.choice, request.piece
        )
        self._lookup = Lookup(self._prompt_length)
        self._drafts: Drafts | None = None
        self._guessed_at = 0  # the tokens made when a guess was last right
        self._lead = 0  # beyond the demand, so that a stride is read while the next one runs
        self.guess_with(guesser)

    def guess_with(self, guesser: Guesser | None) -> None:
        if guesser and self.request.speculate:
            self._drafts = guesser.drafts(self._sampler, self.prompt)

    @property
    def known(self) -> int:
        return len(self.tokens)

    @property
    def made(self) -> int:
        return len(self.tokens) - self._prompt_length

    @property
    def ready(self) -> int:
        if self.leader or self.masking:
            return 0
        seen, marks = self.stream.length, self.marks
        if self.prompt.spans:
            if self.unencoded:
                return 0
            if whole := self.indivisible:
                return whole
            marks = marks | {span.start for span in self.prompt.spans if span.foresight != "none"}
        return min([self.known, *(mark for mark in marks if mark > seen)]) - seen

    @property
    def unencoded(self) -> View | None:
        """The first view of an image that it has yet to read, and that has no rows."""
        views = (span.view for span in self.prompt.spans if span.stop > self.stream.length)
        return next((view for view in views if view and view.rows is None), None)

    @property
    def indivisible(self) -> int:
        for span in self.prompt.spans:
            if span.start == self.stream.length and span.foresight != "none":
                return span.stop - span.start
        return 0

    @property
    def masking(self) -> bool:
        """Whether its grammar has yet to say which tokens may come next."""
        return self.masker is not None and self.masker.busy

    @property
    def streaming(self) -> bool:
        return self.made > 0

    @property
    def wanted(self) -> bool:
        return self.made < self.generation.demand + self._lead or self.awaited

    def draft(self, most: int, pace: Pace) -> list[int]:
        most = min(most, self.generation.limit - self.made - 1)
        guesses = self._lookup.propose(
            self.tokens, most, pace.cost, self._drafts.chance if self._drafts else 0
        )
        if guesses or not self._drafts:
            return guesses
        try:
            return self._drafts.propose(self.stream, self.tokens, most, pace)
        except StokerError as error:
            self.generation.notes.append(f"The draft model failed, so the reply went on without it. {error}")
            self._drafts = None
            return []

    def stride(self, pace: Pace) -> Stride | None:
        """Its next steps, if several may run with no Python between them."""
        request, made = self.request, self.made
        needs_python = self.masker or self._drafts or request.adapter or self.prompt.spans
        if needs_python or request.logprobs is not None or not (pace.single and self._engine.strides):
            return None
        is_early = made < request.min_tokens
        steps = min(
            LONGEST_STRIDE,
            int(_STRIDE_SECONDS / pace.single),
            (made - self._guessed_at) // 2,  # no guess is made within a stride, and one that was right recurs
            (request.min_tokens if is_early else self.generation.limit) - made,
            PAGE_TOKENS - self.stream.length % PAGE_TOKENS,
        )
        ends = request.end_tokens
        return self._sampler.stride(steps, ends if is_early else (), ends) if steps > 1 else None

    def take(self, drawn: list[int]) -> list[Choice]:
        """A stride's tokens, up to the reply's end."""
        chosen: list[Choice] = []
        for token in drawn:
            if token in self.request.end_tokens:
                self.outcome = "stop"
            if self.outcome:
                break
            chosen.append((token, None))
            self._accept(token)
        self._lead = max(self._lead, len(drawn))
        return chosen

    def choose(self, logits: NDArray[np.float32], drafted: list[int], deadline: float) -> list[Choice]:
        """One token, and one more for each drafted token that it would have drawn, until a mask is late."""
        chosen: list[Choice] = []
        for row, guess in zip(logits, [*drafted, None], strict=True):
            token = self._sample(row)
            if self._drafts:
                self._drafts.notice(row)
            wanted, device = self.request.logprobs, self._engine.decoder.device
            logprob = None if wanted is None else log_probabilities(device, row, token, wanted)
            if token in self.request.end_tokens:
                self.outcome, self.generation.ending = "stop", logprob
                break
            chosen.append((token, logprob))
            self._accept(token)
            if self.outcome or token != guess or (self.masker and not self.masker.wait(deadline)):
                break
            self._guessed_at = self.made
        return chosen

    def observe(self) -> None:
        """After a step and its choices."""
        if self._drafts:
            self._drafts.observe(self.stream, self.tokens)

    def close(self) -> None:
        if self._drafts and self.request.cache:
            self._drafts.close(self.tokens)
        self.stream, self._drafts, self.leader = self._engine.stream(), None, None

    def _sample(self, logits: NDArray[np.float32]) -> int:
        request = self.request
        banned: Collection[int] = request.end_tokens if self.made < request.min_tokens else ()
        allowed = self.masker.allowed() if self.masker else None
        if allowed is None and (token := self._sampler.sample_quickly(logits, banned)) is not None:
            return token
        self._engine.finite(logits)
        if allowed is not None:
            logits = np.where(allowed, logits, np.float32(-np.inf))
            if not self._sampler.has_choice(logits, banned):
                raise InputError(
                    f"After {self.made} tokens, the grammar allows none that min_tokens and logit_bias allow."
                )
        return self._sampler.sample(logits, banned)

    def _accept(self, token: int) -> None:
        self.tokens.append(token)
        self._sampler.accept(token)
        if self.request.stops and self.request.stops(token):
            self.outcome = "stop"
        elif self.made == self.generation.limit:
            self.outcome = "length"
        elif self.masker:
            self.masker.accept(token)
