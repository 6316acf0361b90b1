"""Writes arrays as torch.save does, with Python's own pickler. The goldens hold what torch itself wrote."""

import collections
import io
import pickle
import sys
import types
import zipfile
from unittest import mock


def _named(module, name):
    return type(name, (), {"__module__": module})


_REBUILD = _named("torch._utils", "_rebuild_tensor_v2")
_STORAGES = {"F32": "FloatStorage", "F16": "HalfStorage", "BF16": "BFloat16Storage", "I64": "LongStorage"}
_CLASSES = {kind: _named("torch", name) for kind, name in _STORAGES.items()}
_MODULES = {
    "torch": types.SimpleNamespace(**{each.__name__: each for each in _CLASSES.values()}),
    "torch._utils": types.SimpleNamespace(_rebuild_tensor_v2=_REBUILD),
}
Storage = collections.namedtuple("Storage", "key kind data")


class Tensor:
    def __init__(self, storage, shape, strides=None, first=0):
        steps = [1]
        for size in shape[:0:-1]:
            steps.insert(0, steps[0] * size)
        self.arguments = (
            storage,
            first,
            tuple(shape),
            tuple(strides or steps),
            False,
            collections.OrderedDict(),
        )

    def __reduce__(self):
        return _REBUILD, self.arguments


def saved(content, compression=zipfile.ZIP_STORED):
    storages, described = {}, io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, Storage):
                storages[f"data/{value.key}"] = value.data
                return "storage", _CLASSES[value.kind], value.key, "cpu", 0
            return None

    with mock.patch.dict(sys.modules, _MODULES):
        Pickler(described, 2).dump(content)
    return zipped({"data.pkl": described.getvalue(), **storages}, compression)


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", compression) as file:
        for name, data in members.items():
            file.writestr(f"archive/{name}", data)
    return archive.getvalue()


def tensors_of(safetensors_bytes):
    import safetensors

    return {
        name: Tensor(Storage(str(key), each["dtype"], bytes(each["data"])), each["shape"])
        for key, (name, each) in enumerate(sorted(safetensors.deserialize(safetensors_bytes)))
    }
