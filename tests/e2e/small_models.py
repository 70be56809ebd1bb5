"""Small ONNX models for tests of the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

Shape = Sequence[int | str]


def port(name: str, shape: Shape, dtype: DTypeLike = np.float32) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def save_model(
    path: Path,
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    weights: Mapping[str, np.ndarray] | None = None,
) -> Path:
    constants = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def echo_model(folder: Path, shape: Shape, dtype: DTypeLike = np.float32) -> Path:
    """A model whose output y is its input x, which shows what the data became."""
    return echo_inputs(folder, {"x": (shape, dtype)}, output_names=["y"])


def echo_inputs(
    folder: Path,
    inputs: Mapping[str, tuple[Shape, DTypeLike]],
    output_names: Sequence[str] = (),
) -> Path:
    """A model that gives each input NAME back, by default as NAME_out."""
    names = dict(zip(inputs, output_names or [f"{name}_out" for name in inputs], strict=True))
    return save_model(
        folder / "echo.onnx",
        [helper.make_node("Identity", [name], [out]) for name, out in names.items()],
        [port(name, *inputs[name]) for name in names],
        [port(out, *inputs[name]) for name, out in names.items()],
    )


def classifier(folder: Path, conv_name: str = "conv") -> Path:
    """A seeded network from x, [batch, 3, 8, 8], to 5 logits, with 269 parameters."""
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "v": (5, 8), "c": (5,)}
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["a"], conv_name, pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["a"], ["r"], "relu"),
        helper.make_node("GlobalAveragePool", ["r"], ["p"], "pool"),
        helper.make_node("Flatten", ["p"], ["f"], "flatten"),
        helper.make_node("Gemm", ["f", "v", "c"], ["logits"], "linear", transB=1),
    ]
    return save_model(
        folder / "classifier.onnx",
        nodes,
        [port("x", ["batch", 3, 8, 8])],
        [port("logits", ["batch", 5])],
        {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()},
    )


def samples(*shape: int, seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def save_arrays(path: Path, **arrays: np.ndarray) -> Path:
    path.parent.mkdir(exist_ok=True)
    np.savez(path, allow_pickle=True, **arrays)
    return path
