import importlib.util

import pytest
from families.conftest import converted  # noqa: F401
from families.encoders.conftest import checkpoint  # noqa: F401

import stoker
from stoker.api.devices import gpus

collect_ignore_glob = [] if importlib.util.find_spec("pyopencl") else ["test_*"]


@pytest.fixture(autouse=True)
def gpu():
    """opencl:0, which is a graphics card if there is one, or else PoCL."""
    try:
        return gpus()[0]
    except stoker.DeviceError as error:
        pytest.skip(f"{error} On Debian: apt install pocl-opencl-icd")


@pytest.fixture
def chosen_by_default(gpu, monkeypatch):
    """As if it were a card that has proved faster."""
    from stoker.devices.opencl import trial

    monkeypatch.delenv("STOKER_DEVICE")
    monkeypatch.setattr(gpu, "is_real", True)
    monkeypatch.setattr(trial, "speed_up", lambda *_: 3.0)
