import functools

import pytest
from families import tiny
from families.cases import CONFIGS


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """Stoker's F32 file of a case, inside the checkpoint's folder."""

    @functools.cache
    def convert(name):
        shapes = tiny.recorded(name)["shapes"]
        return tiny.convert(tiny.write_checkpoint(tmp_path_factory.mktemp(name), CONFIGS[name], shapes))

    return convert
