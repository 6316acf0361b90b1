"""Records the types, sizes, errors and divergence that llama-quantize gives the tests' models.

python tools/make_quantize_goldens.py LLAMA_BIN_FOLDER
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from conftest import SMOLLM
from convert.quantizing.cases import GOLDEN, MODELS, decoded, errors_by_type, passage_divergence, type_listing

from stoker.convert.recipes import TYPES
from stoker.sources.resolving import resolve

# llama.cpp insists on keys that the generated model leaves to their defaults.
OVERRIDES = {
    "gemma4": [f"--override-kv gemma4.attention.{part}_length_swa=int:32" for part in ("key", "value")]
}


def record(program, source, type_name, original):
    result = source.with_name("result.gguf")
    overrides = " ".join(OVERRIDES.get(source.stem, [])).split()
    subprocess.run([program, *overrides, source, result, type_name, "1"], check=True, capture_output=True)
    tensors = decoded(result)
    return {
        "types": type_listing({name: kind for name, (kind, _) in tensors.items()}),
        "bytes": result.stat().st_size,
        "errors": {kind: float(f"{error:.5g}") for kind, error in errors_by_type(original, tensors).items()},
    }


def main():
    program, answers = Path(sys.argv[1]) / "llama-quantize", {}
    with tempfile.TemporaryDirectory() as folder:
        for name, write in MODELS.items():
            source = write(Path(folder) / f"{name}.gguf")
            original = decoded(source)
            answers[name] = {kind: record(program, source, kind, original) for kind in TYPES}
        trained, result = resolve(f"{SMOLLM}:F16"), Path(folder) / "smollm.gguf"
        subprocess.run([program, trained, result, "Q4_0"], check=True, capture_output=True)
        answers["smollm Q4_0 divergence"] = round(passage_divergence(trained, result), 4)
    GOLDEN.parent.mkdir(exist_ok=True)
    GOLDEN.write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    main()
