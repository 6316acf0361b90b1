import pytest
from convert.checkpoints import edit_json

import stoker
from stoker.sources import vocabulary_cache

TEXT = "Hello  world, 熊猫"


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """Every vocabulary counts as large. Lists the times that a folder's own files were read."""
    calls, read_metadata = [], vocabulary_cache.read_metadata
    monkeypatch.setattr(vocabulary_cache, "_WORTH_KEEPING_BYTES", 0)
    monkeypatch.setattr(
        vocabulary_cache, "read_metadata", lambda *args: calls.append(1) or read_metadata(*args)
    )
    return calls


def encode(folder):
    return stoker.Tokenizer.load(folder).encode(TEXT, add_special=True)


@pytest.mark.parametrize("name", ["llama2", "llama3"])
def test_a_folder_is_read_once_until_it_changes(name, copy_of, home, reads):
    folder = copy_of(name)
    ids = encode(folder)
    assert (encode(folder), len(reads)) == (ids, 1)
    edit_json(folder / "tokenizer_config.json", add_bos_token=False)
    assert encode(folder) == ids[1:]
    assert len(list(home.rglob("*.vocabulary"))) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b'"a"', b'"b"')])
def test_a_damaged_copy_is_made_again(damage, copy_of, home, reads):
    folder = copy_of("llama3")
    ids = encode(folder)
    [kept] = home.rglob("*.vocabulary")
    kept.write_bytes(damage(kept.read_bytes()))
    assert (encode(folder), encode(folder), len(reads)) == (ids, ids, 2)


def test_no_cache_is_needed(copy_of, home, reads):
    folder = copy_of("llama3")
    home.write_text("A file is in the way.")
    assert encode(folder) == encode(folder) != []
    assert len(reads) == 2
