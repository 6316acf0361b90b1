"""Fetching an adapter from a mock of the hub."""

from pathlib import Path

PEFT = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"weights", "chat_template.jinja": b"x"}
WEIGHTS_OF = """
from stoker.sources.adapters import adapter_files
resolving.resolve = lambda *given: adapter_files(*given).weights
"""


def test_only_the_chosen_adapter_is_fetched_and_then_it_opens_without_the_network(hub, call):
    earlier = {f"checkpoint-5/{name}": data + b" " for name, data in PEFT.items()}
    hub.files = PEFT | earlier | {"adapter_model.bin": b"x", "optimizer.pt": b"x", "tokenizer.json": b"x"}
    assert Path(call(PREPARE=WEIGHTS_OF)["result"]).read_bytes() == b"weights"
    assert sorted(hub.downloads) == sorted(PEFT)
    assert Path(call("org/model:checkpoint-5", PREPARE=WEIGHTS_OF)["result"]).read_bytes() == b"weights "
    hub.down = True
    assert Path(call(PREPARE=WEIGHTS_OF)["result"]).read_bytes() == b"weights"


def test_one_of_several_gguf_adapters_must_be_chosen(hub, call):
    hub.files = {"sql-f16.gguf": b"halves", "sql.Q8_0.gguf": b"bytes"}
    assert "after a colon: 'sql-f16.gguf', 'sql.Q8_0.gguf'" in call(PREPARE=WEIGHTS_OF)["error"]
    assert Path(call("org/model:q8_0", PREPARE=WEIGHTS_OF)["result"]).read_bytes() == b"bytes"
    assert hub.downloads == ["sql.Q8_0.gguf"]
