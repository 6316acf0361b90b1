"""An ONNX graph of a causal model: from one sequence's tokens and pasts to logits and new pasts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.devices.onnx.inputs import Pasts, TokenInputs
from stoker.devices.onnx.session import Session
from stoker.errors import UnsupportedError
from stoker.models.decoder import Limit
from stoker.models.device import Device
from stoker.models.state import StateSpec

_BATCH = 256
_MOST_SINGLY = 12  # for more tokens than these, one run from the start is likely to be sooner


@dataclass(frozen=True)
class OnnxSpec:
    trained_context: int
    token_bytes: int

    def state_bytes(self, length: int, batch: int) -> int:
        return 2 * length * self.token_bytes  # a run makes all pasts anew, beside the old ones


class OnnxDecoder:
    """`device` only samples. `weight_count` only prices a draft model's guesses."""

    def __init__(
        self,
        session: Session,
        inputs: TokenInputs,
        device: Device,
        *,
        trained_context: int,
        batch: int | None,
        weight_count: int,
    ) -> None:
        self._session, self._inputs, self._logits = session, inputs, session.output("logits")
        self.runs_on, self.threads = f"ONNX Runtime {session.provider}", session.threads
        self.device, self.weight_count = device, weight_count
        self.spec = OnnxSpec(trained_context, sum(past.token_bytes for past in inputs.pasts.values()))
        self.state_layers: Counter[StateSpec] = Counter()  # it keeps nothing in the engine's pages
        if inputs.fixed_length not in (None, 1) or (inputs.fixed_length and not inputs.pasts):
            raise UnsupportedError(
                f"{session.path.name} takes only {session.inputs['input_ids']}. Export it with dynamic axes."
            )
        # The branch with pasts was often traced with one token, and then it has no causal mask.
        self._singly_after_start = "branch" in inputs.roles.values()
        probe = [0] * (inputs.fixed_length or 2)
        rows, _ = self._run(probe, {}, 0)
        self.vocabulary: int = rows.shape[1]
        self._gives_all_rows = len(rows) == len(probe)
        self.batch = batch or (_BATCH if inputs.pasts and not self._singly_after_start else trained_context)

    def limits(self) -> dict[str, Limit]:
        return {}

    def advance(
        self, tokens: Sequence[int], pasts: Pasts, seen: int, outputs: int
    ) -> tuple[NDArray[np.float32], Pasts]:
        logits, first = np.empty((outputs, self.vocabulary), np.float32), len(tokens) - outputs
        if self._singly_after_start and len(tokens) - seen > _MOST_SINGLY:
            seen = 0
        while seen < len(tokens) and (outputs or self._inputs.pasts):
            if self._inputs.fixed_length or (seen and self._singly_after_start):
                stop = seen + 1
            else:
                stop = len(tokens) if self._gives_all_rows else min(max(first, seen) + 1, len(tokens))
            start = seen if self._inputs.pasts else 0
            rows, pasts = self._run(tokens[start:stop], pasts, start)
            if (count := stop - max(first, seen)) > 0:
                logits[stop - count - first : stop - first] = rows[-count:]
            seen = stop
        return logits, pasts

    def _run(self, tokens: Sequence[int], pasts: Pasts, seen: int) -> tuple[NDArray[np.float32], Pasts]:
        name, kinds = self._session.path.name, self._inputs.pasts
        logits, *presents = self._session.run(
            [self._logits.name, *(past.present for past in kinds.values())],
            self._inputs.fill(tokens, (), pasts, seen),
        )
        if logits.shape[:-1] not in ((1,), (1, 1), (1, len(tokens))):
            raise UnsupportedError(f"{name} gives {self._logits}, which is not the logits of tokens.")
        for past, present in zip(kinds.values(), presents, strict=True):
            if present.shape[past.axis : past.axis + 1] != (seen + len(tokens),):
                raise UnsupportedError(f"{name} does not keep every token in {past.present!r}.")
        return logits.reshape(-1, logits.shape[-1]), dict(zip(kinds, presents, strict=True))
