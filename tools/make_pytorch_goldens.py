"""Make tests/golden/pytorch: files that torch saved in each of its formats, and the values that it reads.

Run it with a Python that has torch:

    python tools/make_pytorch_goldens.py
"""

from pathlib import Path

import numpy as np
import torch

GOLDEN = Path(__file__).resolve().parent.parent / "tests" / "golden" / "pytorch"


def state() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    tensors = torch.nn.Linear(5, 3).state_dict()  # with the versions of its modules
    shared, cube = torch.randn(6, 8), torch.randn(3, 4, 5).half()
    tensors |= {
        "shared": shared,
        "tied": shared,
        "last_rows": shared[4:],
        "transposed": shared.T,
        "some_columns": shared[1:, 1::3],
        "permuted": cube.permute(2, 0, 1),
        "brain": torch.randn(2, 3).bfloat16(),
        "parameter": torch.nn.Parameter(torch.randn(4)),
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        "embeddings.position_ids": torch.arange(7).expand(1, -1),
    }
    return tensors


if __name__ == "__main__":
    GOLDEN.mkdir(exist_ok=True)
    torch.save(state(), GOLDEN / "zip.bin")
    torch.save(state(), GOLDEN / "protocol4.bin", pickle_protocol=4)
    torch.save(state(), GOLDEN / "legacy.bin", _use_new_zipfile_serialization=False)
    read = torch.load(GOLDEN / "legacy.bin", weights_only=True)
    values = {name: x.detach().float().numpy() for name, x in read.items() if x.is_floating_point()}
    np.savez_compressed(GOLDEN / "values.npz", **values)
