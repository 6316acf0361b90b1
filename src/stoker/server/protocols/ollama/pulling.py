"""A client's pull. It runs in another process, for the server's own may not use the network.

That process is this module, and writes a line of JSON for each report of progress, or for its error.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from stoker.errors import StokerError
from stoker.progress import sparing

if TYPE_CHECKING:
    from stoker.server.work import Call


def pulled_elsewhere(name: str, insecure: bool, call: "Call") -> Iterator[tuple[str, int, int]]:
    """It stops when its client leaves, and the next pull goes on from there."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    ) as process:
        assert process.stdin
        assert process.stdout
        call.on_end(process.terminate)
        with process.stdin:
            json.dump([name, insecure], process.stdin)
        for line in process.stdout:
            if isinstance(report := json.loads(line), str):
                raise StokerError(report)
            yield report[0], report[1], report[2]
    call.check()
    if process.returncode:
        raise StokerError(f"The download ended early. To see why, run on the server: stoker pull {name:.200}")


def _main() -> None:
    from stoker.sources.store.pulling import pull_for_client

    name, insecure = json.load(sys.stdin)
    try:
        pull_for_client(
            name, sparing(lambda *report: print(json.dumps(report), flush=True)), insecure=insecure
        )
    except StokerError as error:
        print(json.dumps(str(error)))


if __name__ == "__main__":
    _main()
