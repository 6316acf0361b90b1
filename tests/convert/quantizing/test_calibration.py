import numpy as np
import pytest
from convert.quantizing.cases import TEXT, decoded
from support.processes import stoker as run
from support.rewriting import rewrite

import stoker
from stoker.convert.quantizing.calibration import Calibration, measure, passages
from stoker.convert.quantizing.pieces import Pieces
from stoker.devices.cpu.device import Cpu
from stoker.devices.cpu.targets import available_targets, choose_target
from stoker.families import describe
from stoker.files.gguf import open_gguf
from stoker.files.reader import TensorReader
from stoker.progress import silent


def tallies(path, texts):
    file = open_gguf(path)
    return measure(file, describe(file), texts, Pieces(TensorReader(), Cpu.chosen(2)), silent)


def rms_norm(rows, weights):
    return rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 1e-5) * weights


def test_inputs_are_those_of_the_model(source):
    """Alone in its sequence, a token attends to itself, so NumPy follows it through a layer."""
    ids = list(range(3, 60, 6))  # two full steps and a half
    weights = {name.removesuffix(".weight"): values for name, (_, values) in decoded(source()).items()}
    rows = weights["token_embd"][ids]
    normed = rms_norm(rows, weights["blk.0.attn_norm"])
    mixed = np.tile(normed @ weights["blk.0.attn_v"].T, 8)
    later = rms_norm(rows + mixed @ weights["blk.0.attn_output"].T, weights["blk.0.ffn_norm"])
    gate, up = (later @ weights[f"blk.0.ffn_{role}"].T for role in ("gate", "up"))
    inputs = {
        "attn_k": normed,
        "attn_output": mixed,
        "ffn_up": later,
        "ffn_down": gate / (1 + np.exp(-gate)) * up,
    }
    measured = tallies(source(), [[token] for token in ids])
    for role, expected in inputs.items():
        tally = measured[f"blk.0.{role}.weight"]
        assert tally.tokens.tolist() == [len(ids)]
        np.testing.assert_allclose(tally.squares[0], (expected**2).sum(0), rtol=0.15)
    assert measured["output.weight"].tokens.tolist() == [len(ids)]


@pytest.mark.filterwarnings("ignore:The text never reached")
def test_each_expert_counts_its_own_tokens(source):
    texts = [[5], [77], [130], [201]]
    together, apart = tallies(source("qwen35moe"), texts), [tallies(source("qwen35moe"), [t]) for t in texts]
    for alone in apart:
        router, up = alone["blk.0.ffn_gate_inp.weight"], alone["blk.0.ffn_up_exps.weight"]
        assert sorted(up.tokens) == [0, 0, 1, 1]
        assert np.array_equal(up.squares, up.tokens[:, None] * router.squares)
    for name in ("blk.0.ffn_up_exps.weight", "blk.1.ffn_down_exps.weight"):
        assert np.array_equal(together[name].tokens, sum(alone[name].tokens for alone in apart))
        np.testing.assert_allclose(together[name].squares, sum(a[name].squares for a in apart), rtol=1e-5)


def test_experts_that_the_text_misses_are_counted_and_left_uncalibrated(source, out, tmp_path):
    ties = {"blk.0.ffn_gate_inp.weight": np.zeros((4, 256), np.float32)}  # which go to experts 0 and 1
    model = rewrite(source("qwen35moe"), tmp_path / "ties.gguf", tensors=ties)
    with pytest.warns(stoker.StokerWarning, match="never reached 2 of the 8 experts"):
        stoker.quantize(model, out, "Q4_0", calibrate=TEXT)
    plain = stoker.quantize(model, tmp_path / "plain.gguf", "Q4_0")
    before, after = (decoded(path)["blk.0.ffn_down_exps.weight"][1] for path in (plain, out))
    assert [np.array_equal(a, b) for a, b in zip(before, after, strict=True)] == [False, False, True, True]


@pytest.mark.parametrize(
    ("loud", "factor", "judged", "options"),
    [
        ("blk.0.attn_norm", 10, "blk.0.attn_q", {}),
        ("output_norm", 10, "output", {}),
        ("blk.0.attn_v", 0.1, "blk.0.attn_k", {}),
        ("blk.1.ffn_up", 10, "blk.1.ffn_down", {}),
        ("token_embd", 10, "blk.0.attn_q", {"calibrate": TEXT}),
    ],
)
def test_columns_that_meet_large_inputs_get_less_error(source, out, tmp_path, loud, factor, judged, options):
    """Each hint in the weights, and then loud embeddings, which only calibration sees."""
    weights, chosen = decoded(source()), np.arange(256) % 32 == 9
    factors = np.where(chosen, factor, 1).astype(np.float32)
    changed = weights[f"{loud}.weight"][1] * (factors[:, None] if "ffn_up" in loud else factors)
    model = rewrite(source(), tmp_path / "loud.gguf", tensors={f"{loud}.weight": changed})
    stoker.quantize(model, out, "Q4_K_M", **options)
    errors = np.square(decoded(out)[f"{judged}.weight"][1] - weights[f"{judged}.weight"][1])
    assert errors[:, chosen].mean() < errors[:, ~chosen].mean() / 4


@pytest.mark.parametrize("model", ["gemma4", "qwen35moe"])
def test_calibrated_bytes_depend_on_neither_target_nor_threads(source, out, model, monkeypatch):
    results = set()
    for threads, target in enumerate([choose_target(), *available_targets()[1:]], 2):
        monkeypatch.setenv("STOKER_TARGET", target.name)
        with pytest.warns(stoker.StokerWarning, match="Calibrating on 12. tokens"):
            stoker.quantize(
                source(model),
                out,
                "Q4_0",
                calibrate=TEXT,
                calibration_tokens=128,
                threads=threads,
                force=True,
            )
        results.add(out.read_bytes())
    assert len(results) == 1
    assert open_gguf(out).metadata["quantize.stoker.calibration_tokens"] == 128


def test_a_file_as_people_save_it_gives_the_same_model(source, out, tmp_path):
    expected = stoker.quantize(source(), tmp_path / "a.gguf", "Q4_0", calibrate=TEXT).read_bytes()
    for encoding in ("utf-8-sig", "utf-16"):
        (text := tmp_path / "text.txt").write_text(TEXT, encoding, newline="\r\n")
        for name in (text, str(text)):
            assert stoker.quantize(source(), out, "Q4_0", calibrate=name, force=True).read_bytes() == expected
    run("quantize", source(), piped := tmp_path / "b.gguf", "Q4_0", "--calibrate", "-", stdin=TEXT.encode())
    assert piped.read_bytes() == expected


@pytest.mark.parametrize("lines", [100, 10_000])
def test_a_long_text_is_sampled_from_end_to_end(source, lines):
    tokenizer = stoker.Tokenizer.load(source())
    text = "".join(letter * 50 * lines for letter in "abcd")
    with pytest.warns(stoker.StokerWarning, match="on 1,020 tokens, taken evenly"):
        cuts = passages(Calibration(text, 1024), tokenizer, 512)
    assert [tokenizer.decode(cut)[-1] for cut in cuts] == list("abcd")
    assert {(cut[0], len(cut)) for cut in cuts} == {(tokenizer.bos, 256)}


def test_a_short_text_is_warned_of(source, out):
    with pytest.warns(stoker.StokerWarning, match="has only 3.. tokens"):
        stoker.quantize(source(), out, "Q4_0", calibrate="x" * 300)


@pytest.mark.parametrize(
    ("type_name", "options", "message"),
    [
        ("Q4_0", {"calibrate": "Too\nshort"}, "tokens. It needs 128"),
        ("Q4_0", {"calibrate": "\n"}, "has 0 tokens"),
        ("Q4_0", {"calibrate": "missing.txt"}, "missing.txt cannot be read"),
        ("Q4_0", {"calibrate": ["text"]}, "a path or a text, not list"),
        ("Q4_0", {"calibration_tokens": 500}, "Add --calibrate"),
        ("Q8_0", {"calibrate": TEXT}, "would change nothing"),
    ],
)
def test_calibration_that_cannot_work_is_refused(source, out, type_name, options, message):
    with pytest.raises(stoker.InputError, match=message):
        stoker.quantize(source(), out, type_name, **options)
    assert not out.exists()
