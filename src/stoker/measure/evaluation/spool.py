"""The base model's logits, kept on disk for the models that come after it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from stoker.errors import StokerError
from stoker.system import storage
from stoker.system.sizes import megabytes

MOST_BYTES = 2 << 30  # enough tokens that loading each model again costs little beside them
_WAY_OUT = "Make room, set STOKER_HOME to another disk, or use a smaller -c."


class Spool:
    def __init__(self, file: IO[bytes], folder: Path, window_bytes: int) -> None:
        self._file, self._folder = file, folder
        free = shutil.disk_usage(folder).free
        if free < window_bytes:
            raise StokerError(
                f"The base's logits for one window take {megabytes(window_bytes)}, but {folder} has "
                f"{megabytes(free)} free. {_WAY_OUT}"
            )
        self.windows = max(min(MOST_BYTES, free // 2) // window_bytes, 1)
        """How many it should hold at once."""

    def rewind(self) -> None:
        self._file.seek(0)

    def write(self, logits: NDArray[np.float32]) -> None:
        try:
            self._file.write(logits.tobytes())
            self._file.flush()
        except OSError as error:
            with suppress(OSError):  # closing tries the write again
                self._file.close()
            raise StokerError(
                f"Cannot keep the base's logits in {self._folder} ({error.strerror}). {_WAY_OUT}"
            ) from None

    def read_like(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.frombuffer(self._file.read(logits.nbytes), np.float32).reshape(logits.shape)


@contextmanager
def spooling(window_bytes: int) -> Iterator[Spool]:
    """Among the caches if it can be, since /tmp is often memory. Not even a kill leaves the file behind."""
    with ExitStack() as stack:
        folder = storage.home()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        except OSError:
            folder = Path(tempfile.gettempdir())
            file = stack.enter_context(tempfile.TemporaryFile())
        yield Spool(file, folder, window_bytes)
