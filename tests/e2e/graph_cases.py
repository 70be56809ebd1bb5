"""Small graphs written as nested calls, and their comparison with ONNX Runtime."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from driver import Bitfold, onnxruntime_outputs
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper
from small_models import port


@dataclass(eq=False)
class Fed:
    """An input of the model, with seeded values. Its first size is left open unless `fixed`."""

    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32
    low: float = -4
    high: float = 4
    fixed: bool = False


@dataclass(eq=False)
class Op:
    """A node. An input is a Fed, an Op, None for one left out, or anything else for a constant."""

    name: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: int = 1


def op(name: str, *inputs: object, outputs: int = 1, **attributes: object) -> Op:
    return Op(name, inputs, attributes, outputs)


def weights(*shape: int, low: float = -1) -> np.ndarray:
    """The same shape gives other values at each call, and the same ones in each run."""
    return _WEIGHTS.uniform(low, 1, shape).astype(np.float32)


_WEIGHTS = np.random.default_rng(0)


@dataclass
class _Assembly:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    feed: dict[str, np.ndarray] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    def add(self, value: Any) -> str:
        """The name of a value, which is added unless the same object already was."""
        if value is None:
            return ""
        if id(value) in self.names:
            return self.names[id(value)]
        name = self.names[id(value)] = f"v{len(self.names)}"
        if isinstance(value, Op):
            inputs = [self.add(source) for source in value.inputs]
            outputs = [name] + [f"{name}_{i}" for i in range(1, value.outputs)]
            self.nodes.append(helper.make_node(value.name, inputs, outputs, **value.attributes))
        elif isinstance(value, Fed):
            drawn = np.random.default_rng(len(self.feed)).uniform(
                value.low, value.high, value.shape
            )
            self.feed[name] = np.asarray(drawn > 0 if value.dtype is bool else drawn, value.dtype)
            is_open = value.shape and not value.fixed
            shape = [f"{name}_batch", *value.shape[1:]] if is_open else value.shape
            self.inputs.append(port(name, shape, value.dtype))
        else:
            array = np.asarray(value, np.float32 if type(value) is float else None)
            self.constants.append(numpy_helper.from_array(array, name))
        return name


def check_against_onnxruntime(bitfold: Bitfold, folder: Path, result: Op, opset: int = 21) -> None:
    """Every output of `result` must have the type, the shape and the values that it gives there."""
    parts = _Assembly()
    parts.add(result)
    outputs = [onnx.ValueInfoProto(name=name) for name in parts.nodes[-1].output]
    graph = helper.make_graph(parts.nodes, "case", parts.inputs, outputs, parts.constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 2)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    path = folder / "model.onnx"
    onnx.save(model, path)
    expected = onnxruntime_outputs(path, parts.feed)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
            expected[output.name].dtype
        )
    onnx.save(model, path)

    # One more axis makes each array a whole feed, rather than a list of samples.
    feeds: dict[str, Any] = {name: value[None] for name, value in parts.feed.items()}
    np.savez(folder / "feed.npz", **feeds)
    actual = bitfold.outputs(path, folder / "feed.npz", "--threads", 3)
    for name, value in expected.items():
        if value.dtype.kind == "f":
            scale = np.abs(value[np.isfinite(value)]).max(initial=0)
            np.testing.assert_allclose(actual[name][0], value, 1e-5, 1e-5 * scale, strict=True)
        else:
            np.testing.assert_array_equal(actual[name][0], value, strict=True)
