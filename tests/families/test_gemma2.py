"""What Gemma 2's files leave unsaid."""

from families import tiny
from families.cases import CONFIGS
from families.test_logits import logits
from support.rewriting import rewrite


def test_27b_has_its_own_scale_although_llama_cpps_files_do_not_say_so(tmp_path):
    shapes = {
        name.replace("layers.0.", f"layers.{layer}."): shape
        for name, shape in tiny.recorded("gemma2")["shapes"].items()
        for layer in range(46)
    }
    config = CONFIGS["gemma2"] | {
        "num_hidden_layers": 46,
        "query_pre_attn_scalar": 16,
    }  # its width for each head
    stated = tiny.convert(tiny.write_checkpoint(tmp_path, config, shapes))
    unstated = rewrite(stated, tmp_path / "unstated.gguf", metadata={"gemma2.attention.scale": None})
    assert logits(unstated, tiny.TOKENS[:5]).tobytes() == logits(stated, tiny.TOKENS[:5]).tobytes()


def test_the_first_files_get_the_published_caps_and_window(converted, tmp_path):
    keys = {
        "gemma2.attn_logit_softcapping": 50.0,
        "gemma2.final_logit_softcapping": 30.0,
        "gemma2.attention.sliding_window": 4096,
    }
    stated = rewrite(converted("gemma2"), tmp_path / "stated.gguf", metadata=keys)
    unstated = rewrite(stated, tmp_path / "unstated.gguf", metadata=dict.fromkeys(keys))
    assert logits(unstated).tobytes() == logits(stated).tobytes()
