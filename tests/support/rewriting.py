"""Changed copies of a GGUF file, written by the `gguf` package."""

import gguf

_TYPES = {
    int: gguf.GGUFValueType.INT64,
    float: gguf.GGUFValueType.FLOAT32,
    str: gguf.GGUFValueType.STRING,
    bool: gguf.GGUFValueType.BOOL,
    list: gguf.GGUFValueType.ARRAY,
}


def rewrite(source, destination, *, metadata=None, tensors=None, alignment=None, **writer_options):
    """A value of None drops a key or a tensor. A tensor is an array, or an array and its GGML type."""
    reader = gguf.GGUFReader(source)
    values = {name: (f.contents(), *f.types) for name, f in reader.fields.items() if name[:5] != "GGUF."}
    values |= {key: None if v is None else (v, _TYPES[type(v)]) for key, v in (metadata or {}).items()}
    writer = gguf.GGUFWriter(destination, values.pop("general.architecture")[0], **writer_options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in values.items():
        if value is not None:
            writer.add_key_value(key, *value)
    stored = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors} | (tensors or {})
    for name, tensor in stored.items():
        if tensor is not None:
            data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return destination
