import numpy as np
import pytest

from stoker.devices.cpu.kernels.checksum import checksum
from stoker.devices.cpu.targets import available_targets


@pytest.mark.parametrize("size", [100, 256, 2_500_017])
def test_any_flipped_bit_shows_and_threads_and_targets_do_not(size):
    rng, (fastest, *others) = np.random.default_rng(size), available_targets()
    memory = rng.integers(0, 256, size, np.uint8)
    digests = {checksum(target, threads, [memory]) for target in (fastest, *others) for threads in (1, 3)}
    assert len(digests) == 1
    places = {0, size - 1, *rng.integers(0, size, 30)}
    for place in places:
        memory[place] ^= 1 << place % 8
        digests.add(checksum(fastest, 2, [memory]))
    assert len(digests) == 1 + len(places)
