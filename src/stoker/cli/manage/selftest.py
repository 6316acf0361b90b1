"""`stoker selftest`: check the kernels on this machine."""

import dataclasses
import json

import typer

from stoker.cli.flags.common import JsonOption
from stoker.cli.output.display import note


def command(as_json: JsonOption = False) -> None:
    """Check that generated models give the same bits as on every other machine."""
    from stoker.measure.selftest import trials
    from stoker.models.device import EXPECTED_DIGEST

    done = []
    for trial in trials():
        done.append(trial)
        note(f"{trial.target:9} threads {trial.threads}  chunk {trial.chunk:3}  {trial.digest}")
    failed = [trial for trial in done if not trial.passed]
    digest = (failed or done)[0].digest
    if as_json:
        listed = [dataclasses.asdict(trial) for trial in done]
        print(
            json.dumps(
                {"passed": not failed, "digest": digest, "expected": EXPECTED_DIGEST, "trials": listed}
            )
        )
    elif failed:
        print(f"FAIL {digest}: {len(failed)} of {len(done)} trials differ from {EXPECTED_DIGEST}")
    else:
        print(f"PASS {digest}")
    raise typer.Exit(1 if failed else 0)
