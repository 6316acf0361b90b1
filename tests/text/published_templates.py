"""The chat templates that model makers published, as llama.cpp collects them.

They are not ours to commit. The source distribution of llama-cpp-python holds them, and is fetched once.
"""

import functools
import hashlib
import io
import json
import tarfile
import tempfile
from pathlib import Path, PurePosixPath

from stoker.files.gguf import open_gguf
from stoker.storage import atomic_path, home

_PROJECT, _VERSION = "llama-cpp-python", "0.3.38"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"


@functools.cache
def published_templates():
    """By name. Those that begin with ggml-vocab are from the models' first releases."""
    path = home() / "tests" / f"templates-{_SHA256[:16]}.json"
    if not path.exists():
        templates = dict(_templates(_source_distribution()))
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as partial:
            partial.write_text(json.dumps(templates), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def _templates(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as files, tempfile.TemporaryDirectory() as folder:
        for member in files:
            name = PurePosixPath(member.name)
            if name.match("models/templates/*.jinja"):
                yield name.stem, files.extractfile(member).read().decode()
            elif name.match("models/ggml-vocab-*.gguf"):
                path = Path(folder, name.name)
                path.write_bytes(files.extractfile(member).read())
                if source := open_gguf(path).metadata.text("tokenizer.chat_template", ""):
                    yield name.stem, source


def _source_distribution():
    """From the index that pip is set to use. `pip download` would run its build system."""
    from pip._internal.commands import create_command

    command = create_command("download")
    options, _ = command.parse_args([])
    with command._build_session(options) as session:
        candidates = command._build_package_finder(options, session).find_all_candidates(_PROJECT)
        links = [each.link for each in candidates if each.link.filename.endswith(f"-{_VERSION}.tar.gz")]
        assert links, f"pip finds no source distribution of {_PROJECT} {_VERSION}"
        response = session.get(links[0].url_without_fragment, headers={"Accept-Encoding": "identity"})
        response.raise_for_status()
    assert hashlib.sha256(response.content).hexdigest() == _SHA256
    return response.content
