"""For tests that state how much memory there is."""

import pytest

from stoker.engine import engine
from stoker.engine.cache import commons


@pytest.fixture(autouse=True)
def no_other_models(monkeypatch):
    """Those of other tests would be counted, and may be collected at any moment."""
    monkeypatch.setattr(commons, "_shares", {})
    monkeypatch.setattr(commons, "_weights", {})
    monkeypatch.setattr(engine, "_engines", type(engine._engines)())
