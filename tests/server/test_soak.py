import subprocess
import sys

import pytest
from support.paths import ROOT

SOAK = ROOT / "benchmarks" / "soak.py"


@pytest.mark.slow
def test_under_load_and_swaps_each_answer_is_that_of_its_request_alone():
    sizes = ["--clients", "6", "--seconds", "4", "--burst", "40", "--queue", "16", "--untimed"]
    done = subprocess.run([sys.executable, SOAK, *sizes], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "429" in done.stdout
