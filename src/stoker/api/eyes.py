"""A model's sight: finding its tower at the first image, cutting images up, and encoding each view once."""

import hashlib
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stoker.api.memory import spare_memory
from stoker.cancel import stop_if_cancelled
from stoker.engine.cache.commons import count_weights
from stoker.engine.engine import Engine
from stoker.engine.prompt import Span
from stoker.errors import InputError, ModelFileError, NoMemoryError, StokerError
from stoker.files.images import decoded, image_bytes
from stoker.models.decoder import DecoderSpec
from stoker.models.device import Floats
from stoker.models.parts import Linear
from stoker.models.vision import Pixels, Tower
from stoker.system.sizes import megabytes
from stoker.text.templates.pictures import Laid
from stoker.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from stoker.families.vision.base import Vision

_KEPT_BYTES = 256 << 20  # of recent images' views and rows
_BUFFERS_OF_WIDTH, _BUFFERS_OF_HIDDEN = 10, 3  # about so many float32 rows a patch


class View:
    """A part of an image that is encoded as one. Only the model's thread calls `advance`."""

    def __init__(self, eyes: "Eyes", pixels: Pixels, grid: tuple[int, int], digest: str) -> None:
        self.pixels, self.grid, self.digest = pixels, grid, digest
        self.rows: Floats | None = None
        self._eyes = eyes

    def advance(self) -> None:
        self._eyes.advance(self)


class Eyes:
    """Threads may share one."""

    def __init__(
        self,
        name: str,
        candidates: Callable[[], Iterable["Vision"]],
        engine: Engine,
        tokenizer: Tokenizer,
        wanted_tokens: int | None,
    ) -> None:
        self._name, self._candidates, self._wanted = name, candidates, wanted_tokens
        self._engine, self._tokenizer = engine, tokenizer
        self._vision: Vision | None = None
        self._tower: Tower | None = None
        self._serves: object = None  # the model's device when the tower was loaded
        self._recent: OrderedDict[str, tuple[Laid, int]] = OrderedDict()  # with their bytes
        self._work: tuple[View, Generator[None, None, Floats]] | None = None
        self._lock = threading.RLock()

    def lay(self, image: object) -> Laid:
        stop_if_cancelled()
        data = image_bytes(image)
        vision, digest = self.vision(), hashlib.sha256(data).hexdigest()
        with self._lock:
            if digest in self._recent:
                self._recent.move_to_end(digest)
                return self._recent[digest][0]
        cut, side = vision.cut(decoded(data), self._wanted), vision.spec.token_side
        placeholder = self._token(vision.placeholder) or 0
        row_bytes = 4 * vision.spec.merger.projections[-1].rows * (1 + len(vision.spec.taps))
        runs, size = [], 0
        for pixels in map(np.asarray, cut.views):
            grid = pixels.shape[0] // side, pixels.shape[1] // side
            own = hashlib.sha256(f"{grid} {self._origin}".encode() + pixels.tobytes()).hexdigest()
            runs.append(([placeholder] * math.prod(grid), View(self, pixels, grid, own)))
            size += pixels.nbytes + row_bytes * math.prod(grid)
        laid = Laid(cut.texts, runs, vision.trims_text, vision.joins_role)
        with self._lock:
            laid = self._recent.setdefault(digest, (laid, size))[0]
            while len(self._recent) > 1 and sum(size for _, size in self._recent.values()) > _KEPT_BYTES:
                self._recent.popitem(last=False)
        return laid

    def spans(self, runs: Sequence[tuple[int, Any]]) -> list[Span]:
        vision, decoder = self.vision(), self._engine.decoder
        assert isinstance(decoder.spec, DecoderSpec)
        foresight, spans = vision.foresight(decoder.spec), []
        for start, view in runs:
            if (count := math.prod(view.grid)) > decoder.batch and foresight != "none":
                raise InputError(
                    f"This model takes an image's {count} tokens in one step, but a step holds "
                    f"{decoder.batch}. Load it with a batch of {vision.most_tokens(self._wanted)} (-b)."
                )
            spans.append(
                Span(start, start + count, view.digest, view, view.grid[1] * vision.has_axes, foresight)
            )
        return spans

    def can_see(self) -> bool:
        try:
            return bool(self.vision())
        except StokerError:
            return False

    def vision(self) -> "Vision":
        """It reads only headers."""
        with self._lock:
            if self._vision is None:
                self._vision = self._found()
                tensors = sorted(
                    (name, each.shape, each.type.name) for name, each in self._vision.file.tensors.items()
                )
                self._origin = hashlib.sha256(
                    repr([self._vision.file.path.name, tensors]).encode()
                ).hexdigest()
            return self._vision

    def open(self) -> None:
        """Loads the tower, unless that is done."""
        with self._lock:
            if self._tower is not None and self._serves is self._engine.decoder.device:
                return
            vision, serves = self.vision(), self._engine.decoder.device
            spec, most = vision.spec, vision.most_tokens(self._wanted)
            if vision.file.size > (spare := spare_memory()[1]):
                raise NoMemoryError(
                    f"The tower of {self._name} needs {megabytes(vision.file.size)} of memory, but only "
                    f"{megabytes(max(spare, 0))} is left."
                )
            widest = max(part.rows for part in spec.parts if isinstance(part, Linear))
            floats = _BUFFERS_OF_WIDTH * vision.stored.width + _BUFFERS_OF_HIDDEN * widest
            nbytes = vision.file.size + 4 * floats * most * spec.merge**2
            device = serves.beside(spec.parts, nbytes)
            with device.loading(vision.file, spec.parts) as weights:
                tower = Tower(spec, weights, device, most)
            count_weights(tower, nbytes)
            self._tower, self._serves = tower, serves

    def advance(self, view: View) -> None:
        """A view that was left half done, as by a cancelled request, starts again."""
        work, self._work = self._work, None
        if self._serves is not self._engine.decoder.device:  # the model has left its GPU
            self.open()
            work = None
        assert self._tower
        steps = work[1] if work and work[0] is view else self._tower.encode(view.pixels)
        try:
            next(steps)
            self._work = view, steps
        except StopIteration as done:
            if not np.isfinite(done.value).all():
                raise ModelFileError("The vision tower computed NaN or infinity. It is damaged.") from None
            view.rows = done.value

    def _found(self) -> "Vision":
        spec, misfit = self._engine.decoder.spec, ""
        for vision in self._candidates() if isinstance(spec, DecoderSpec) else ():
            assert isinstance(spec, DecoderSpec)
            is_as_wide = vision.spec.merger.projections[-1].rows == spec.embedding.columns
            if is_as_wide and self._token(vision.marker) is not None and len(vision.spec.taps) <= spec.taps:
                return vision
            misfit = misfit or f"{vision.file.path.name} is the vision tower of another model. "
        raise InputError(
            f"{self._name} cannot see images. {misfit}Use a model that can, such as "
            "HuggingFaceTB/SmolVLM-256M-Instruct. If this one has an mmproj file, put that beside it, "
            "or name it with --mmproj."
        )

    def _token(self, text: str) -> int | None:
        tokens = self._tokenizer.encode(text, parse_special=True)
        return tokens[0] if len(tokens) == 1 else None
