"""Commands that must succeed."""

import json

from support.processes import stoker

# The model's tokens are bytes, so only a constraint makes it say something.
SAYS_HELLO = ("--choice", "你好，世界")


def output(*arguments, **more):
    done = stoker(*arguments, **more)
    assert done.returncode == 0, done.stderr
    return done.stdout


def json_lines(*arguments, **more):
    return [json.loads(line) for line in output(*arguments, "--json", **more).splitlines()]


def result(*arguments, **more):
    return json.loads(output(*arguments, "--json", **more))
