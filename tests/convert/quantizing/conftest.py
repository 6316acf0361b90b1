import functools

import pytest
from convert.quantizing.cases import MODELS


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Gives the F16 file of a model in `MODELS`."""
    folder = tmp_path_factory.mktemp("sources")
    return functools.cache(lambda name="plain": MODELS[name](folder / f"{name}.gguf"))


@pytest.fixture
def out(tmp_path):
    """A destination, in an empty folder."""
    (tmp_path / "results").mkdir()
    return tmp_path / "results" / "out.gguf"
