import sys

import pytest
from support.processes import python

PROGRAM = """
    import collections, random, resource, struct, sys, warnings
    from pathlib import Path
    import gguf, stoker

    def attempt(path):
        model = stoker.load(path, threads=2)
        model.generate("Hi 熊", 3, seed=0).text

    warnings.simplefilter("ignore", stoker.StokerWarning)
    source, path = Path(sys.argv[1]), Path(sys.argv[2])
    original, reader = source.read_bytes(), gguf.GGUFReader(source)
    fields = [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]
    numbers = []  # where each count, type, size and offset lies
    for field in fields:
        offset = field.offset
        for part in field.parts[:8]:
            if part.size == 1 and part.itemsize >= 4:
                numbers.append((offset, part.itemsize))
            offset += part.nbytes
    attempt(source)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    outcomes = collections.Counter()
    for seed in range(600):
        rng, data = random.Random(seed), bytearray(original)
        if seed % 4 == 0:
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(reader.data_offset)] ^= 1 << rng.randrange(8)
        elif seed % 4 == 1:
            start = rng.randrange(len(data))
            cut, filler = rng.choice([1, 64, 4096, len(data)]), rng.randbytes(rng.choice([0, 1, 64, 4096]))
            data[start : start + cut] = filler
        else:
            offset, size = rng.choice(numbers)
            old = int.from_bytes(data[offset : offset + size], "little")
            near = [old - 1, old + 1, old * 2, old // 2]
            new = rng.choice([*near, 0, 1, 2, 2**31 - 1, 2**31, -1, rng.getrandbits(64)])
            data[offset : offset + size] = (new % 256**size).to_bytes(size, "little")
        path.write_bytes(data)
        print(seed, file=sys.stderr)
        try:
            attempt(path)
            outcomes["ran"] += 1
        except stoker.StokerError:
            outcomes["refused"] += 1
    print(outcomes["ran"], outcomes["refused"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss counts kilobytes on Linux")
def test_a_mutated_file_runs_or_is_refused_and_takes_little_memory(generated_family, tmp_path):
    ran, refused, grown_kilobytes = map(
        int, python(PROGRAM, generated_family, tmp_path / "mutant.gguf").split()
    )
    assert min(ran, refused) > 25, "the mutations should reach both the checks and the kernels"
    assert grown_kilobytes < 64_000
