"""Listings in the forms that unsloth, bartowski, ggml-org and Qwen publish. Sizes are in tenths of a GB."""

import pytest

from stoker.errors import StokerError
from stoker.sources.picking.choice import Convertible, Ready, choose, choose_for_memory


def shards(stem, count, size):
    return {f"{stem}-{n:05}-of-{count:05}.gguf": size / count for n in range(1, count + 1)}


UNSLOTH = {
    **shards("BF16/gemma-4-31B-it-BF16", 2, 614),
    **shards("UD-Q8_K_XL/gemma-4-31B-it-UD-Q8_K_XL", 2, 350),
    **{f"gemma-4-31B-it-{tag}.gguf": size for tag, size in [("Q8_0", 326), ("Q4_K_M", 183), ("Q3_K_M", 147)]},
    **{f"gemma-4-31B-it-UD-{tag}.gguf": size for tag, size in [("Q4_K_XL", 188), ("IQ2_M", 107)]},
    "gemma-4-31B-it-MXFP4_MOE.gguf": 170,
    "MTP/gemma-4-31B-it-Q8_0-MTP.gguf": 5,
    "MTP/gemma-4-31B-it-F16-MTP.gguf": 9,
    "mtp-gemma-4-31B-it.gguf": 5,
    "mmproj-F16.gguf": 12,
    "imatrix_unsloth.gguf": 1,
    "config.json": 0,
}
BARTOWSKI = {
    **shards("org_M-70B-Q8_0/org_M-70B-Q8_0", 2, 750),
    **{f"org_M-70B-{tag}.gguf": size for tag, size in [("Q4_K_L", 433), ("Q4_K_M", 425), ("IQ4_XS", 379)]},
    "org_M-70B-Q4_0_4_4.gguf": 400,
    "org_M-70B-imatrix.gguf": 1,
    "mmproj-org_M-70B-bf16.gguf": 9,
}
GGML_ORG = {
    **shards("gpt-oss-120b-mxfp4", 3, 634),
    "eagle3-gpt-oss-120b-Q8_0.gguf": 8,
    "dflash-gpt-oss-120b-BF16.gguf": 16,
}
QWEN = {**shards("qwen2.5-7b-q4_k_m", 2, 47), "qwen2.5-7b-q4_k_m.gguf": 47, "qwen2.5-7b-fp16.gguf": 152}
WITH_HEADS = {"m-Q4_K_M.gguf": 50, "m-MTP-Q4_K_M.gguf": 52, "m-draft-Q8_0.gguf": 6, "m-LoRA-F16.gguf": 1}


def default(listing, gigabytes, at_hand=()):
    sizes = {name: int(size * 1e8) for name, size in listing.items()}
    chosen, too_large = choose_for_memory(sizes, at_hand, gigabytes * 10**9, "there")
    return chosen.files[0], too_large and too_large.tag


@pytest.mark.parametrize(
    ("listing", "choice", "part", "count"),
    [
        (UNSLOTH, "UD-Q4_K_XL", "it-UD-Q4_K_XL.", 1),
        (UNSLOTH, "q4_k_xl", "it-UD-Q4_K_XL.", 1),
        (UNSLOTH, "ud-q8_k_xl", "UD-Q8_K_XL/", 2),
        (UNSLOTH, "Q8_0", "it-Q8_0.", 1),
        (UNSLOTH, "bf16", "BF16/", 2),
        (UNSLOTH, "MXFP4_MOE", "MXFP4_MOE", 1),
        (UNSLOTH, "MXFP4", "MXFP4_MOE", 1),
        (UNSLOTH, "gemma-4-31B-it-BF16-00002-of-00002.gguf", "BF16/", 2),
        (UNSLOTH, "mtp-gemma-4-31B-it.gguf", "mtp-", 1),
        (BARTOWSKI, "Q4_K_L", "Q4_K_L", 1),
        (BARTOWSKI, "Q8_0", "Q8_0/", 2),
        (GGML_ORG, "MXFP4", "mxfp4", 3),
        (QWEN, "Q4_K_M", "q4_k_m.gguf", 1),
        (WITH_HEADS, "Q4_K_M", "m-Q4_K_M", 1),
        (["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf"], "Q4_K_M", "m-Q4_K_M", 1),
        (["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf"], "UD-Q4_K_M", "m-UD-", 1),
        (["m.i1-Q4_K_M.gguf", "m.imatrix.gguf"], "i1-Q4_K_M", "i1", 1),
        (["m-Q4_K_M-imatrix.gguf"], "Q4_K_M", "m-", 1),
        (["m-MTP-Q4_K_M.gguf", "mtp-m-Q4_K_M.gguf"], "Q4_K_M", "m-MTP", 1),
    ],
)
def test_a_tag_finds_its_model(listing, choice, part, count):
    files = choose(listing, choice, "there").files
    assert len(files) == count
    assert all(part in name and name in listing for name in files)


@pytest.mark.parametrize(
    ("listing", "choice", "message"),
    [
        (
            UNSLOTH,
            "F16",
            "no F16 model. It has: BF16, UD-Q8_K_XL, MXFP4, Q3_K_M, Q4_K_M, Q8_0, UD-IQ2_M, UD-Q4",
        ),
        (UNSLOTH, "UD-Q4_K_M", "no UD-Q4_K_M model"),
        (BARTOWSKI, "Q4_0", "no Q4_0 model"),
        (GGML_ORG, "Q8_0", r"no Q8_0 model. It has: MXFP4\."),
        (WITH_HEADS, "Q8_0", "no Q8_0 model"),
        (["mtp-m-Q8_0.gguf", "mmproj-F16.gguf"], None, "no whole model"),
    ],
)
def test_a_side_file_or_another_type_never_stands_in(listing, choice, message):
    with pytest.raises(StokerError, match=message):
        choose(listing, choice, "there")


@pytest.mark.parametrize(
    ("listing", "gigabytes", "part", "too_large"),
    [
        (UNSLOTH, 128, "it-Q8_0.", None),
        (UNSLOTH, 32, "it-Q4_K_M.", "Q8_0"),
        (UNSLOTH, 17, "it-Q3_K_M.", "Q8_0"),
        (UNSLOTH, 4, "IQ2_M", "Q8_0"),
        (BARTOWSKI, 46, "IQ4_XS", "Q8_0"),
        (GGML_ORG, 16, "mxfp4-00001", None),
        (QWEN, 64, "q4_k_m.gguf", None),
        (WITH_HEADS, 64, "m-Q4_K_M", None),
        ({"m-F32.gguf": 20, "m-F16.gguf": 10}, 64, "F16", None),
        ({"model.gguf": 20}, 1, "model", None),
    ],
)
def test_with_no_type_the_memory_decides(listing, gigabytes, part, too_large):
    name, passed = default(listing, gigabytes)
    assert (part in name, passed) == (True, too_large), name


def test_with_no_type_a_file_on_disk_comes_first():
    small, large = "gemma-4-31B-it-Q3_K_M.gguf", "gemma-4-31B-it-Q8_0.gguf"
    assert default(UNSLOTH, 128, [small, "mtp-gemma-4-31B-it.gguf"]) == (small, None)
    assert default(UNSLOTH, 8, [large]) == (large, None)
    assert default(UNSLOTH, 128, [small, large]) == (large, None)
    begun = "BF16/gemma-4-31B-it-BF16-00001-of-00002.gguf"
    assert default(UNSLOTH, 128, [begun]) == (begun, None)
    assert default(UNSLOTH, 128, [begun, small]) == (small, None)


def test_different_models_of_one_type_are_not_guessed_between():
    with pytest.raises(StokerError, match=r"several models.*a-Q4_K_M\.gguf, b-Q4_K_M\.gguf"):
        default({"a-Q4_K_M.gguf": 1, "b-Q4_K_M.gguf": 1}, 8)


def test_a_variant_does_not_hide_the_plain_file():
    plain, variant = "LFM2-1.2B-Q4_K_M.gguf", "LFM2-1.2B-Q4_K_M-hip-optimized.gguf"
    sizes = {plain: 1, variant: 2}
    assert (
        choose(sizes, "Q4_K_M", "there")
        == choose_for_memory(sizes, (), 1 << 30, "there")[0]
        == Ready([plain])
    )
    assert choose(sizes, variant, "there") == choose(sizes, "hip-optimized", "there") == Ready([variant])


def test_a_pickle_is_converted_only_where_no_gguf_file_serves():
    assert choose(["pytorch_model.bin"], None, "there") == Convertible("Q8_0")
    assert choose(["pytorch_model.bin", "m-Q4_0.gguf"], None, "there") == Ready(["m-Q4_0.gguf"])
    assert choose(["pytorch_model.bin", "m-Q4_0.gguf"], "F16", "there") == Convertible("F16")
