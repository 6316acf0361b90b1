"""This working tree in a Windows Python under Wine: the tests beside this file, and those of a console."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from support.paths import ROOT

pytestmark = pytest.mark.slow


def on_drive(path):
    return f"Z:{path}".replace("/", "\\")


@pytest.fixture(scope="module")
def python():
    done = subprocess.run([ROOT / ".ci" / "wine"], stdout=subprocess.PIPE, text=True, check=True)
    return str(Path(done.stdout.strip(), "python"))


@pytest.fixture
def environment(here):
    """Linux's own settings of Python and of certificates would mislead it."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "HF_HUB_OFFLINE")}
    places = {name: on_drive(os.environ[name]) for name in ("STOKER_HOME", "HF_HOME")}
    paths = [on_drive(ROOT / "src"), on_drive(Path(__file__).with_name("site"))]
    return kept | places | {"PYTHONPATH": ";".join(paths), "TERM": "xterm"}


def test_the_commands(python, environment, tmp_path):
    options = ["-m", "slow", "--durations", "10", "-p", "no:cacheprovider", "--tb", "short"]
    command = [python, "-m", "pytest", "tests/windows", *options, "--basetemp", on_drive(tmp_path / "wine")]
    done = subprocess.run(command, cwd=ROOT, env=environment, input=b"", capture_output=True, timeout=1800)
    print((done.stdout + done.stderr).decode("gbk", "replace"))
    assert done.returncode == 0


@pytest.fixture
def console(python, environment):
    """On a terminal, Wine gives the program a Windows console."""
    import pexpect
    import pyte

    @contextmanager
    def start(*arguments):
        screen = pyte.Screen(400, 50)
        stream = pyte.ByteStream(screen)

        def wait(pattern):
            # The second cell of a wide character is empty.
            while not (found := re.search(pattern, text := "\n".join(screen.display))):
                try:
                    stream.feed(process.read_nonblocking(65536, 240))
                except pexpect.ExceptionPexpect:
                    pytest.fail(re.sub(" +\n", "\n", text))
            return found

        with pexpect.spawn(python, list(arguments), env=environment, dimensions=(50, 400)) as process:
            yield process, wait

    return start


def ended(process):
    import pexpect

    process.expect(pexpect.EOF, 240)
    return process.wait()


def test_it_is_this_tree_on_a_gbk_console(console):
    probe = "import locale, os, stoker; print(locale.getencoding(), os.device_encoding(1), stoker.__file__)"
    with console("-c", probe) as (_, wait):
        wait(re.escape(f"cp936 cp936 {on_drive(ROOT / 'src' / 'stoker')}"))


def test_chat_on_a_console(console, model):
    with console("-m", "stoker", "chat", "-m", on_drive(model), "--choice", "你好，世界") as (process, wait):
        wait(">>>")
        process.send("第一句\r".encode())
        wait(r"(?s)你好，世界.*>>>")
        process.send("/save 会话.stoker\r".encode())
        wait(r"(?s)/save.*>>>")
        process.send("/exit\r")
        assert ended(process) == 0
    assert "第一句".encode() in Path("会话.stoker").read_bytes()


def test_ctrl_c_stops_a_reply(console, model):
    with console("-m", "stoker", "run", "-m", on_drive(model), "Hi", "--regex", "(好\n){2000}") as (
        process,
        wait,
    ):
        wait("好")
        process.sendintr()
        assert ended(process) == 130


def test_ctrl_c_lets_the_servers_requests_finish(console, model):
    with console("-m", "stoker", "serve", "-m", on_drive(model), "--port", "0") as (process, wait):
        url = wait(r'(http://127\.0\.0\.1:\d+)"')[1]
        body = {"prompt": "a", "max_tokens": 1000, "min_tokens": 1000, "stream": True}
        with httpx2.stream("POST", f"{url}/v1/completions", json=body, timeout=240, trust_env=False) as reply:
            lines = filter(None, reply.iter_lines())
            next(lines)
            process.sendintr()
            *_, last, done = lines
        assert '"length"' in last
        assert done == "data: [DONE]"
        wait('"stopped"')
        assert ended(process) == 0
