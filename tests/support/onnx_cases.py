"""The exported models of tools/make_onnx_golden.py, and the other forms that exporters give such graphs."""

import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.paths import TESTS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.importorskip("onnxruntime", reason="onnxruntime has no wheels for this Python")

GOLDEN = TESTS / "golden" / "onnx"
EXPECTED = {key: value.tolist() for key, value in np.load(GOLDEN / "expected.npz").items()}


def edited(name, folder, edit, **saving):
    """A copy of a golden folder, after `edit` has changed its graph."""
    path = shutil.copytree(GOLDEN / name, folder / name) / "model.onnx"
    model = onnx.load(path)
    edit(model.graph)
    onnx.save(model, path, **saving)
    return path.parent


def unchanged(graph):
    pass


def rename(graph, old, new):
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]


def constant(graph, name, values):
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    return name


def narrow_types(graph):
    """Float16 pasts and logits, and int32 tokens."""
    for value in (*graph.input, *graph.output):
        kind, inner = value.type.tensor_type, f"wide.{value.name}"
        wide = kind.elem_type
        kind.elem_type = TensorProto.FLOAT16 if wide == TensorProto.FLOAT else TensorProto.INT32
        rename(graph, value.name, inner)
        if value in graph.input:
            graph.node.insert(0, helper.make_node("Cast", [value.name], [inner], to=wide))
        else:
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=kind.elem_type))


def last_logits_only(graph):
    rename(graph, "logits", "all")
    bounds = [constant(graph, name, [n]) for name, n in (("from", -1), ("to", 2**31), ("axis", 1))]
    graph.node.append(helper.make_node("Slice", ["all", *bounds], ["logits"]))


def merged(graph):
    """Two branches, of which the one for pasts can take only one token."""
    for value in graph.output:
        rename(graph, value.name, f"inner.{value.name}")
    outputs = [
        helper.make_tensor_value_info(f"inner.{v.name}", TensorProto.FLOAT, None) for v in graph.output
    ]
    first, later = (helper.make_graph(graph.node, name, [], outputs) for name in ("first", "later"))
    rename(later, "input_ids", "one")
    later.node.insert(0, helper.make_node("Reshape", ["input_ids", constant(graph, "1x1", [1, 1])], ["one"]))
    names = [value.name for value in graph.output]
    del graph.node[:]
    graph.node.append(
        helper.make_node("If", ["use_cache_branch"], names, then_branch=later, else_branch=first)
    )
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))


def unnamed_head_sizes(graph):
    for value in graph.input[3:]:
        dims = value.type.tensor_type.shape.dim
        dims[1].dim_param, dims[3].dim_param = "heads", "width"


def fixed(axis, size):
    def edit(graph):
        for value in graph.input[:3]:
            value.type.tensor_type.shape.dim[axis].dim_value = size

    return edit


def with_pixels(graph):
    graph.input.append(helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3]))


def one_token_a_run(graph):
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 1
