"""All that models and the engine ask of the hardware. Every device gives the same bits.

A graph's operations are recorded once, in the order in which they are to run. Each step then runs them all.
"""

import ctypes
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from stoker.errors import DeviceError
from stoker.files.gguf import GGUFFile
from stoker.frozen import frozen
from stoker.models.encoder_spec import Sight
from stoker.models.lora import Adapter, LowRank
from stoker.models.parts import Activation, ClampedSwiglu, LayerNorm, Linear, Norm, Vector
from stoker.models.rope import Rope
from stoker.models.sequences import Pooling
from stoker.models.state import Convolution, DeltaHeads, KeysAndValues, MambaHeads, Recurrence, StateSpec
from stoker.models.weights import Weights
from stoker.options import (
    Loading,
    Sampling,
)
from stoker.progress import Progress

# What `stoker selftest` must give. It changes only with the arithmetic, and so only between releases.
EXPECTED_DIGEST = "27102849b1f9d8ba"

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

# Handles, which only the device that made them can read.
Count = Any  # of the rows that a buffer has in this step
Source = Any  # how a projection's input is computed, so that a device can encode it in the same pass
Routing = Any  # which experts each token goes to
PageTable = Any  # where a sequence's pages are

Foresight = Literal["none", "windows", "all"]
"""In which layers an image's tokens also see its later ones."""

MOST_CANDIDATES, MOST_BANNED = 256, 64  # of a `Draw`
LONGEST_STRIDE = 16  # steps
BAND = 16  # rows of a matrix, which are computed or left out together
LEFT_OUT = np.finfo(np.float32).min  # the score of a token that was not computed
NO_NOISE = -1  # as a key: the highest score wins
Draw = Callable[[Floats, Collection[int], int], tuple[int, float] | None]
"""From scores, banned tokens and a key of 63 bits to the sampler's token, and how close the runner-up came:
0 is far behind, and 1 is level. None if a score is not finite.
"""


class DeviceFull(DeviceError):
    """It works, but has no room."""


class Braked(Exception):
    """A run was ended early, and its outputs are undefined."""


class Brake:
    """Lets any thread end a run. A device looks at the cell between pieces of work."""

    def __init__(self) -> None:
        self.cell = ctypes.c_int64()

    def pull(self) -> None:
        self.cell.value = 1


ambient_brake: ContextVar[Brake | None] = ContextVar("brake", default=None)


@contextmanager
def braked_by(brake: Brake) -> Iterator[None]:
    """For what this thread runs in the block, unless that is given a brake of its own."""
    token = ambient_brake.set(brake)
    try:
        yield
    finally:
        ambient_brake.reset(token)


@frozen
class Feed:
    """One sequence's part of a step: its next tokens, of which the last `outputs` give logits."""

    tokens: Sequence[int]
    position: int
    pages: Mapping[StateSpec, PageTable]
    outputs: int
    adapter: Adapter | None = None  # changes `embed` and `project`, for these tokens alone
    given: Sequence[tuple[int, Floats]] = ()  # for `splice`: where among the tokens each block of rows starts
    shifts: Ids | None = None  # [token, axis]: what a `Rope` with axes adds to its position
    foresight: Foresight = "none"  # if it has any, its tokens are those of one image


@frozen
class Stride:
    """Several steps of a lone sequence with no Python between them. Each draws the next one's token."""

    sampling: Sampling  # of a `Draw`
    keys: Sequence[int]  # one for each step
    banned: Collection[int]
    ends: Collection[int]  # after which it stops


@runtime_checkable
class Striding(Protocol):
    """A graph that can take a `Stride`."""

    def stride(self, feed: Feed, stride: Stride) -> list[int]:
        """From one token, and within its page. It stops early at scores that are not finite."""


class Rows(Protocol):
    """A buffer of float32 on a device."""

    count: Count
    width: int


R = TypeVar("R", bound=Rows)


class Choosing(Protocol):
    """A graph that can compute a part of a matrix."""

    def project_chosen(self, source: Source, linear: Linear, out: Any) -> Callable[[Ids, int], None]:
        """The function names the bands for the next run, and its count of rows. The rest are `LEFT_OUT`."""


class DecoderOperations(Protocol[R]):
    """With `add`, a result is added to what `out` holds."""

    tokens: Count
    outputs: Count  # the tokens that give logits

    def rows(self, role: str, count: Count, width: int) -> R:
        """A buffer, which every layer that asks for the same role shares."""

    def embed(self, table: Linear, out: R) -> None:
        """Looks up each token's row."""

    def splice(self, rows: R, part: int) -> None:
        """A given row has parts as wide as `rows`. The first replaces its token's row, and others add."""

    def gather(self, *pairs: tuple[R, R], first: int = 0) -> None:
        """From each buffer of all tokens to its pair: the tokens that this has, from the column `first`."""

    def scale(self, rows: R, factor: float | Vector) -> None: ...

    def soft_cap(self, rows: R, cap: float) -> None:
        """rows = cap * tanh(rows / cap)"""

    def norm(self, norm: Norm, rows: R, out: R, *, add: bool) -> None: ...

    def normed(self, norm: Norm | None, rows: R) -> Source: ...

    def gated(self, activation: Activation | ClampedSwiglu, gate: R, up: R) -> Source:
        """activation(gate) * up"""

    def gated_heads(self, norm: Norm, size: int, rows: R, gate: R) -> Source:
        """norm(each head of `size` columns) * silu(gate)"""

    def project(self, source: Source, *outputs: tuple[Linear, R], add: bool = False) -> None:
        """Multiplies one input by each matrix, and adds its bias."""

    def route(
        self,
        scores: R,
        used: int,
        scales: Vector | float | None,
        renormalize: bool,
        sigmoid_biases: Vector | None,
    ) -> tuple[Routing, Count]:
        """Chooses each token's experts. The count is of slots: one for each token's turn at an expert.

        They are weighed by the scores' softmax. With `sigmoid_biases` they are weighed by the scores'
        sigmoids, and chosen by those plus the biases.
        """

    def project_by_experts(
        self, source: Source, routing: Routing, *outputs: tuple[Linear, R], spread: bool = False
    ) -> None:
        """`project` for each slot, with its expert's matrices. With `spread`, the source is of tokens."""

    def mix(self, results: R, routing: Routing, shared: tuple[R, R] | None, out: R, *, add: bool) -> None:
        """The weighed sum of a token's slots, and of a shared expert's result by its gate's sigmoid."""

    def attend(
        self,
        memory: KeysAndValues,
        rope: Rope,
        scale: float,
        heads: Sequence[tuple[R, Norm | None]],
        out: R,
        *,
        normed_values: bool,
        cap: float,
        sinks: Vector | None,
    ) -> None:
        """`heads` are the queries, keys and values. Queries alone read the last layer with this memory.

        Unless `cap` is 0, a score becomes cap * tanh(score / cap). A head's sink is one more score, whose
        value is zero.
        """

    def recur(
        self,
        state: Recurrence[DeltaHeads],
        channels: R,
        taps: Vector,
        gates: tuple[R, R],
        decay: Sequence[Vector],
        out: R,
    ) -> None:
        """Gated DeltaNet's convolution and recurrence, with gates (alpha, beta) and decay (rate, bias)."""

    def scan(
        self,
        state: Recurrence[MambaHeads],
        channels: R,
        taps: tuple[Vector, Vector | None],
        steps: R,
        by_head: Sequence[Vector],
        gate: R,
        out: R,
    ) -> None:
        """Mamba-2's convolution, with its bias, and its recurrence, times silu(gate). `steps` is used up.

        `by_head` has the rates of decay, the biases of the steps, and the weights of the inputs that skip it.
        """

    def convolve(
        self, state: Recurrence[Convolution], rows: R, gates: tuple[R, R], taps: Vector, out: R
    ) -> None:
        """out = gates[1] * the causal convolution of each channel of (gates[0] * rows)"""

    def show(self, rows: R) -> Callable[[], Floats]:
        """For a second result: the function gives what the buffer holds, until the next run."""

    def finish(self, out: R) -> None: ...

    def run(
        self,
        feeds: Sequence[Feed],
        ids: list[int],
        positions: list[int],
        outputs: list[int],
        long: bool,
        brake: Brake | None,
    ) -> Floats:
        """What `finish` was given, until the next run. Ctrl-C must be able to end a `long` one."""


class EncoderOperations(Protocol[R]):
    """On whole sequences, of which nothing is kept."""

    tokens: Count
    items: Count

    def rows(self, role: str, count: Count, width: int) -> R: ...

    def embed(self, words: Linear, types: Vector | None, positions: Vector | None, out: R) -> None:
        """The sum of a token's row of each table."""

    def scale(self, rows: R, factor: float) -> None: ...

    def norm(self, norm: LayerNorm | Norm, rows: R, out: R) -> None:
        """`out` may be `rows` itself."""

    def clamp(self, rows: R, least: float, most: float, out: R) -> None: ...

    def add_normed(self, norm: Norm, rows: R, out: R) -> None: ...

    def project(self, rows: R, *outputs: tuple[Linear, R], add: bool = False) -> None: ...

    def activate(self, activation: Activation, rows: R, times: R | None = None) -> None:
        """rows = activation(rows) * times"""

    def attend(self, sight: Sight, queries: R, keys: R, values: R, out: R) -> None:
        """Within each sequence. An item's query is at position 0. Queries and keys are changed in place."""

    def pool(self, pooling: Pooling, rows: R, out: R) -> None: ...

    def normalise(self, rows: R) -> None:
        """Gives each row the length 1."""

    def finish(self, out: R) -> None: ...

    def run(self, ids: list[int], types: list[int], lengths: list[int], long: bool) -> Floats: ...

    def run_given(self, given: Sequence[tuple[R, Floats]], places: Ids) -> Iterator[None]:
        """One sequence whose rows are given, with each one's position on two axes. It pauses often."""

    def read(self, rows: R) -> Floats:
        """A copy."""


Graph = DecoderOperations[Any]
EncoderGraph = EncoderOperations[Any]


class Memory(Protocol):
    """A page of state on a device, which is freed with its last reference."""

    nbytes: int

    def copy_from(self, other: Any) -> None: ...

    def read(self) -> Bytes: ...

    def write(self, fill: Callable[[Bytes], None]) -> None: ...


class Paging(Protocol):
    """Where the pages of one kind of state come from."""

    def allocate(self, nbytes: int) -> Memory: ...

    def page_table(self, pages: Sequence[Any], page_bytes: int, first: int = 0) -> PageTable:
        """A sequence's pages from the number `first` on. The caller keeps them alive."""


@frozen
class Whereabouts:
    device: str = "cpu"
    offloaded: str = ""  # what runs on a GPU, in words
    gpu_bytes: int = 0
    gpu_share: float = 0  # of the weights that it multiplies


class Device(Protocol):
    @property
    def whereabouts(self) -> Whereabouts: ...

    @property
    def name(self) -> str: ...

    @property
    def threads(self) -> int: ...

    def loading(
        self,
        file: GGUFFile,
        parts: Sequence[Linear | Vector],
        options: Loading = ...,
        *,
        progress: Progress = ...,
    ) -> AbstractContextManager[Weights]:
        """Of a file that `describe` has accepted. The matrices are filled by the end of the block."""

    def beside(self, parts: Sequence[Linear | Vector], nbytes: int) -> "Device":
        """For an encoder that serves this device's model, and that takes so much memory."""

    def adapter(self, changes: Iterable[LowRank]) -> Adapter:
        """At most one change for each site."""

    def fingerprint(self, matrices: Sequence[Any]) -> bytes:
        """Of their content as it was loaded, whatever has become of the file since."""

    def graph(self, weights: Weights, batch: int, state_layers: Mapping[StateSpec, int]) -> Graph: ...

    def encoder_graph(
        self, weights: Weights, batch: int, longest: int, is_tower: bool = False
    ) -> EncoderGraph:
        """A tower's sequences are long, and its halves are multiplied as 16-bit integers."""

    def paging(self, state: StateSpec) -> Paging: ...

    def drawer(self, sampling: Sampling) -> Draw: ...

    def race(self, ids: Ids, weights: Floats, key: int) -> int:
        """One of the ids, by chances in proportion to their weights: the one that a `Draw` would give."""

    def exponentials(self, values: Floats) -> Floats:
        """NumPy's own differ between CPUs."""

    def read_gauge(self, matrices: Sequence[Any]) -> Callable[[], float]:
        """Each call measures the bytes that it reads in a second, of these if their place matters."""

    def multiply_add_rate(self) -> float:
        """Measures the products of an 8-bit input and a small weight that it adds up in a second."""
