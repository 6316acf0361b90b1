import shutil

import pytest
from convert.checkpoints import GOLDEN


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("STOKER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def copy_of(tmp_path, home):
    """Copies a golden checkpoint, for a test to change."""
    return lambda name: shutil.copytree(GOLDEN / name, tmp_path / name)
