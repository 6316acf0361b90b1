import numpy as np
import pytest

from stoker.devices.cpu.kernels import limits
from stoker.devices.cpu.targets import available_targets
from stoker.devices.cpu.targets.base import Reading

pytestmark = pytest.mark.parametrize("target", available_targets(), ids=lambda target: target.name)


@pytest.mark.parametrize("streams", [1, 4])
def test_reading_touches_every_word(target, streams):
    memory = np.random.default_rng(0).integers(0, 1000, (3, limits.STRETCH_WORDS), np.uint32)
    sums = np.zeros(3, np.uint32)
    limits.read(target, memory.reshape(-1), Reading(streams), sums).run_here()
    assert sums.tolist() == memory.sum(1).tolist()


def test_the_loop_does_as_many_products_as_it_claims(target):
    sums = np.zeros(2, np.int32)
    call, products = limits.multiply_add(target, sums)
    call.run_here()
    assert sums.sum() == products  # all factors are 1
