import gguf
import numpy as np
from families import tiny
from families.test_logits import error
from support.rewriting import rewrite


def test_a_file_of_glm_41v_whose_pairs_llama_cpps_converter_has_moved_apart(converted, tmp_path):
    head = [0, 2, 4, 6, 1, 3, 5, 7, *range(8, 16)]  # half of its 16 rows turn
    moved = {
        tensor.name: np.array(tensor.data.reshape(-1, 16, *tensor.data.shape[1:])[:, head]).reshape(
            tensor.data.shape
        )
        for tensor in gguf.GGUFReader(converted("glm4")).tensors
        if ".attn_q." in tensor.name or ".attn_k." in tensor.name
    }
    sections = {"glm4.rope.dimension_sections": [2, 1, 1, 0]}
    path = rewrite(converted("glm4"), tmp_path / "moved.gguf", metadata=sections, tensors=moved)
    assert error(path, "glm4") < tiny.TOLERANCE
