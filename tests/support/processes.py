"""Runs Stoker in a process of its own, where a crash or a hang fails one test and not the whole run."""

import os
import re
import subprocess
import sys
import textwrap

STOKER = [sys.executable, "-m", "stoker"]


def stoker(*arguments, stdin=b"", **environment):
    command = [*STOKER, *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, timeout=240, env=os.environ | environment
    )
    # Whether a load takes long enough to show its progress is up to the machine.
    notes = re.sub(r"^Loading( \(.*\))?\r?\n", "", done.stderr.decode(), flags=re.MULTILINE)
    return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), notes)


def python(source, *arguments, **environment):
    """Gives what the program printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=os.environ | environment)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout
