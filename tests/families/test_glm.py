import gguf
from families import tiny
from families.test_logits import error
from support.rewriting import rewrite


def test_a_file_of_glm_41v_whose_pairs_llama_cpps_converter_has_moved_apart(converted, tmp_path):
    head = [0, 2, 4, 6, 1, 3, 5, 7, *range(8, 16)]  # half of its 16 rows turn
    held = {tensor.name: tensor.data for tensor in gguf.GGUFReader(converted("glm4")).tensors}
    moved = {
        name: x.reshape(len(x) // 16, 16, -1)[:, head].reshape(x.shape)
        for name, x in held.items()
        if ".attn_q." in name or ".attn_k." in name
    }
    sections = {"glm4.rope.dimension_sections": [2, 1, 1, 0]}
    path = rewrite(converted("glm4"), tmp_path / "moved.gguf", metadata=sections, tensors=moved)
    assert error(path, "glm4") < tiny.TOLERANCE
