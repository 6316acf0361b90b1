import os
import time


def zero_the_middle(path):
    """Writes zeros over a third of a file, in place. Gives what it held."""
    whole, before = path.read_bytes(), path.stat()
    time.sleep(0.02)  # file systems' clocks tick coarsely
    with path.open("rb+") as file:
        file.seek(len(whole) // 2)
        file.write(bytes(len(whole) // 3))
    if os.name == "posix":  # where the time of change gives it away even so
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.read_bytes() != whole
    return whole
