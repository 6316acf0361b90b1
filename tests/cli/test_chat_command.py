import json
import os
import re
import stat
import sys
import threading
import time

import pytest
from support.chat_cases import delta, said, serving, with_template
from support.processes import STOKER, stoker

needs_terminal = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
ROWS, COLUMNS = 16, 72


class Terminal:
    """`stoker chat` in a pseudo-terminal, and the screen that a user would see."""

    def __init__(self, *arguments, **environment):
        import pexpect
        import pyte

        self.screen = pyte.HistoryScreen(COLUMNS, ROWS, history=10_000)
        self._stream, self.raw = pyte.ByteStream(self.screen), b""
        self.process = pexpect.spawn(
            STOKER[0],
            [*STOKER[1:], "chat", *map(str, arguments)],
            dimensions=(ROWS, COLUMNS),
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "COLUMNS": "", "LINES": ""} | environment,
        )
        self.screen.write_process_input = self.process.send
        self.process.delaybeforesend = None
        self.wait(r">>>\Z")

    @property
    def text(self):
        """With what has scrolled off the top."""
        rows = [*self.screen.history.top, *(self.screen.buffer[row] for row in range(ROWS))]
        return "\n".join("".join(row[x].data for x in range(COLUMNS)).rstrip() for row in rows).rstrip()

    def wait(self, pattern):
        import pexpect

        deadline = time.monotonic() + 90
        while not re.search(pattern, self.text, re.DOTALL):
            assert time.monotonic() < deadline, self.text[-2000:]
            try:
                data = self.process.read_nonblocking(65536, 1)
            except pexpect.TIMEOUT:
                continue
            self.raw += data
            self._stream.feed(data)

    def type(self, keys, answer):
        self.process.send(keys)
        self.wait(rf"{answer}\n+>>>\Z")

    def leave(self, keys="\x04"):
        self.process.send(keys)
        self.process.read()
        assert self.process.wait() == 0


@pytest.fixture
def server():
    with serving() as running:
        yield running


def sent(server):
    return [message["content"] for message in server.requests[-1]["messages"]]


@needs_terminal
def test_editing_history_and_messages_of_several_lines(server, tmp_path):
    terminal = Terminal("--url", server.url, "--api-key", "sk-secret", STOKER_HOME=str(tmp_path))
    typed = {
        "ello 熊猫x\x7f\x01H\r": "Hello 熊猫",
        "dropped\x03one\\\rtwo\x1b\rthree\r": "one\ntwo\nthree",
        "\x1b[200~/* pasted */\r\n\tline\x1b[201~\r": "/* pasted */\n\tline",
        '"""\r/exit\r\rend"""\r': "/exit\n\nend",
        "//help me\r": "/help me",
    }
    for number, keys in enumerate(typed, 1):
        terminal.type(keys, f"reply {number}")
    assert sent(server)[::2] == list(typed.values())
    terminal.type("/rest\r", r"no command /rest\. Did you mean /reset\?.*")
    terminal.type(f"/save {tmp_path / 'talk'}\r", "Saved 5 turns.*")
    terminal.leave()
    history = tmp_path / "chat-history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert b"sk-secret" not in terminal.raw + history.read_bytes() + (tmp_path / "talk").read_bytes()
    terminal = Terminal("--url", server.url, STOKER_HOME=str(tmp_path))
    terminal.process.send("\x1b[A")
    terminal.wait(">>> /save")
    terminal.leave("\x03/exit\r")


@needs_terminal
def test_markdown_taller_than_the_screen_streams_and_is_left_once(server, tmp_path):
    gates = [threading.Event() for _ in range(3)]
    code = [f"line_{number} = {number}\n" for number in range(40)]
    items = [f"{number}. item {number}\n" for number in range(1, 25)]
    word = "0123456789" * 9
    pieces = [
        *(
            "Some **bold** List<int>",
            gates[0],
            " \x1b[2J\x1b]0;title\x07\n\n```python\n",
            *code[:30],
            gates[1],
        ),
        *(*code[30:], "```\n\n", *items[:20], "2", gates[2], items[20][1:], *items[21:]),
        f"\n| a | b |\n|-|-|\n| {word} | x |\n\nRoses\nViolets",
    ]
    stream = [delta(content=piece) if isinstance(piece, str) else piece for piece in pieces]
    server.replies.append([delta(reasoning_content="Let me see."), *stream, *said()])
    terminal = Terminal("--url", server.url, STOKER_HOME=str(tmp_path))
    terminal.process.send("Go\r")
    for gate, seen in zip(gates, ("Some bold List<int>", "line_29 = 29", "item 20"), strict=True):
        terminal.wait(seen)
        terminal.process.send("\r")  # its echo would shift what is redrawn
        gate.set()
    terminal.wait(r"Roses\nViolets\n+>>>")
    text = terminal.text
    assert (
        ">>> Go\nThinking:\nLet me see.\n\nSome bold List<int> \\x1b[2J\\x1b]0;title\\x07\n\nline_0" in text
    )
    assert "".join(code) in text
    assert re.findall(r"line_(\d+)", text) == [str(number) for number in range(40)]
    assert re.findall(r"(\d+)\.? item \1\n", text) == [str(number) for number in range(1, 25)]
    assert re.sub(r"\D", "", text[text.index("item 24") + 7 :]) == word
    assert b"\x1b[1mbold" in terminal.raw
    assert (terminal.screen.title, terminal.screen.cursor.hidden) == ("", False)
    terminal.process.close(force=True)


@needs_terminal
def test_ctrl_c_and_errors_end_the_reply_and_not_the_session(server, tmp_path):
    never = threading.Event()
    server.replies += [[delta(content="Half"), never], (500, {"error": "On fire"}), [delta(content="Cut")]]
    terminal = Terminal("--url", server.url, STOKER_HOME=str(tmp_path))
    terminal.process.send("one\r")
    terminal.wait("Half")
    terminal.type("\x03", "Half\nStopped.")
    never.set()
    terminal.type("two\r", r"Error: .*On\s*fire")
    terminal.type("three\r", "Cut\nError: .*broke.*")
    terminal.type("\x03", "To leave.*")
    terminal.type("four\r", "reply 4")
    assert sent(server) == ["one", "Half", "four"]
    terminal.leave()


@needs_terminal
def test_a_model_is_stopped_saved_and_taken_up_in_a_new_process(smollm_q8, tmp_path):
    path = tmp_path / "my talk"
    terminal = Terminal("-m", smollm_q8, "--temp", 0, "--min-tokens", 1000, STOKER_HOME=str(tmp_path))
    terminal.process.send("My name is Ada. Tell me a story.\r")
    terminal.wait(r"story\.\n.{20}")
    terminal.type("\x03", "Stopped.")
    terminal.type(f'/save "{path}"\r', "Saved 1 turn.*")
    terminal.leave()
    result = stoker("chat", smollm_q8, "--load", path, "-n", 2, stdin=b"Go on.\n/stats\n")
    prompt, cached = map(int, re.search(r"(\d+) tokens, (\d+) cached", result.stderr).groups())
    assert prompt - 12 <= cached < prompt
    assert "The last: My name is Ada." in result.stderr


def test_piped_commands(server, tmp_path):
    script = f"""first
/pin
/system Be 简洁.
/set temp 0.25
/set top-p 7
/set min_tokens 3
/set think off
second\\
line
/save {tmp_path / "talk"}
/reset
/load {tmp_path / "missing"}
/load {tmp_path / "talk"}
third
/undo
/usr/bin is a folder
/stats
/exit
never sent
"""
    result = stoker("chat", "--url", server.url, stdin=script.replace("\n", "\r\n").encode("utf-16"))
    assert (result.returncode, result.stdout.splitlines()) == (1, [f"reply {n}" for n in (1, 2, 3, 4)])
    assert sent(server) == ["Be 简洁.", "first", "reply 1", "second\nline", "reply 2", "/usr/bin is a folder"]
    request = server.requests[-1]
    assert (request["temperature"], request["chat_template_kwargs"]) == (0.25, {"enable_thinking": False})
    errors = re.findall("Error: (.*)", result.stderr)
    assert all(word in error for word, error in zip(("top_p", "min_tokens", "missing"), errors, strict=True))
    assert "1 pinned first" in result.stderr
    assert "31 tokens, 20 cached" in result.stderr


def test_a_full_context_is_told_each_time(generated, tmp_path):
    model = with_template(generated, tmp_path / "model.gguf")
    lines = b"".join(letter * 70 + b"\n" for letter in (b"a", b"b", b"c")) + b"d" * 200
    lines += f"\n/save --no-state {tmp_path / 'talk'}".encode()
    result = stoker("chat", "-m", model, "-c", 128, "-n", 2, "-l", "100+100", stdin=lines)
    assert result.stdout.split() == ["aa"] * 3
    assert result.stderr.count("Warning: The context is full, so the oldest turn has left it.") == 2
    assert re.search(r"Error: .* 2\d\d tokens.*context of 128", result.stderr)
    content = json.loads((tmp_path / "talk").read_bytes().split(b"\n", 2)[2])
    assert [turn["displaced_by"] for turn in content["turns"]] == [1, 2, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--url", "{url}", "-c", 99, "--mlock"], "--ctx-size, --mlock cannot"),
        (["--api-key", "k"], "--api-key is for a server"),
        (["-m", "{model}"], "has no chat template"),
    ],
)
def test_flags_that_cannot_apply_are_refused(server, generated, arguments, message):
    result = stoker("chat", *(str(word).format(url=server.url, model=generated) for word in arguments))
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_every_reply_keeps_to_a_form_and_a_bad_one_is_refused_at_once(smollm_q8):
    result = stoker("chat", smollm_q8, "--regex", "熊[0-9]{2}", stdin=b"Hi\nAgain\n")
    assert re.fullmatch(r"(熊[0-9]{2}\s+){2}", result.stdout)
    for flags, named in [([smollm_q8], "regex"), (["--url", "http://127.0.0.1:1"], "cannot be passed on")]:
        refused = stoker("chat", *flags, "--regex", "(")
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert named in refused.stderr
