import re
from types import SimpleNamespace

import pytest
from support.memory_cases import no_other_models  # noqa: F401

import stoker
from stoker.api import memory
from stoker.errors import ContextError, InputError, StokerError, StokerWarning
from stoker.system.memory import Room
from stoker.system.sizes import parse_size


@pytest.mark.parametrize(
    ("texts", "size"),
    [
        (["8G", "8g", "8 GiB", "8Gi", " 8gib ", "８Ｇ", "8192M", "8589934592", "8,589,934,592"], 8 << 30),
        (["8GB", "8 gb", "8000MB", "8.000.000.000 B", "8_000_000_000"], 8 * 10**9),
        (["7.5 GiB", "7,5G", "7,50\u00a0G"], 15 << 29),
        (["512M", ".5G", "0,500G"], 1 << 29),
    ],
)
def test_sizes_are_read_as_people_write_them(texts, size):
    assert [parse_size(text, "--fit") for text in texts] == [size] * len(texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("8", "needs a unit: write 8G or 8M"),
        ("16384", "needs a unit"),
        ("1,024MiB", "ambiguous: write 1024MiB or 1.024MiB"),
        ("0G", "above zero"),
        ("9999999999T", "at most"),
        *((text, "amount of memory") for text in ("", "-8G", "G", "8X", "1.2.3G", "nan", "1e9", ".")),
    ],
)
def test_other_sizes_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_size(text, "--fit")


def leave(monkeypatch, free, total=None):
    monkeypatch.delenv("STOKER_MEMORY", raising=False)
    monkeypatch.setattr(memory, "free_memory", lambda: Room(free, total or free, "the container's limit"))


def test_a_model_that_cannot_fit_runs_from_the_disk(generated_family, monkeypatch, home):
    expected = stoker.load(generated_family).generate([1, 2], 3, temperature=0, logprobs=1).logprobs
    leave(monkeypatch, generated_family.stat().st_size - 1)
    with pytest.warns(StokerWarning, match="larger than the memory that is left.*read from the disk"):
        model = stoker.load(generated_family)
    assert model.generate([1, 2], 3, temperature=0, logprobs=1).logprobs == expected
    assert len(list(home.glob("weights/*.panels"))) == 1


def test_of_such_a_model_a_part_stays_in_memory_but_no_expert(generated_family, monkeypatch, home):
    expected = stoker.load(generated_family).logits([1, 2])
    monkeypatch.setattr("stoker.api.formats.gguf.writers.held_of_oversized", lambda needs: needs.weights // 3)
    model = stoker.load(generated_family, weight_cache=True)
    matrices = model.internals.engine.decoder.weights.matrices
    held = [linear for linear, matrix in matrices.items() if matrix.panels.flags.writeable]
    assert 0 < sum(matrices[linear].nbytes for linear in held) <= generated_family.stat().st_size // 2
    assert not any(linear.experts for linear in held)
    assert model.logits([1, 2]).tobytes() == expected.tobytes()


def test_the_room_is_measured_before_the_held_part_takes_it(generated, monkeypatch, home):
    from stoker.api.formats.gguf import writers

    def copying(weights, sizes, copy=writers.partly_held):
        leave(monkeypatch, 1)
        return copy(weights, sizes)

    monkeypatch.setattr(writers, "held_of_oversized", lambda needs: needs.weights // 3)
    monkeypatch.setattr(writers, "partly_held", copying)
    assert len(stoker.load(generated, weight_cache=True).generate([1, 2], 3, min_tokens=3).tokens) == 3


@pytest.mark.parametrize(
    "options", [{"mmap": False}, {"mlock": True}, {"weight_cache": True, "mmap": False}, {}]
)
def test_one_that_cannot_be_mapped_either_is_refused_with_a_way_out(generated, monkeypatch, home, options):
    leave(monkeypatch, generated.stat().st_size - 1)
    if not options:
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(StokerError, match=r"needs [\d.]+ MB .* only [\d.]+ MB is left of the cont") as error:
        stoker.load(generated, **options)
    monkeypatch.setenv("STOKER_MEMORY", re.search(r"STOKER_MEMORY=(\w+)", str(error.value))[1])
    assert len(stoker.load(generated).generate([1, 2], 3, min_tokens=3).tokens) == 3


def test_mapping_is_no_way_round_a_limit_on_addresses(generated, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: Room(10**6, 10**6, "ulimit -v", is_address_space=True))
    with pytest.raises(StokerError, match="or raise that limit"):
        stoker.load(generated, weight_cache=True)


def test_swap_is_a_warning_and_an_unknown_system_no_obstacle(generated, monkeypatch):
    leave(monkeypatch, 1000, 1 << 30)
    with pytest.warns(StokerWarning, match="will swap"):
        stoker.load(generated, mmap=False)
    monkeypatch.setattr(memory, "free_memory", lambda: None)
    assert stoker.load(generated, context=200).logits([1] * 200).shape[0] == 200


def test_a_reply_that_fills_the_memory_ends_in_a_message(generated, monkeypatch):
    leave(monkeypatch, 2 * generated.stat().st_size)
    model = stoker.load(generated, context=200)
    with pytest.warns(StokerWarning, match="64 tokens that .* of KV memory hold"):
        assert len(model.generate([1] * 60, min_tokens=4, logit_bias={5: 100}).tokens) == 4
    with pytest.raises(ContextError, match="KV memory"):
        model.logits([1] * 65)
