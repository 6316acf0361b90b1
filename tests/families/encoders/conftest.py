import pytest
from families.encoders import cases


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a case's folder, with any changes to its config."""

    def write(name, **changes):
        shapes = cases.recorded(name)["shapes"]
        return cases.write_checkpoint(tmp_path / name, cases.CONFIGS[name] | changes, shapes)

    return write
