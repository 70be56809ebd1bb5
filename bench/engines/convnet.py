"""A convolutional ONNX model as a list of fused layers, for peers that cannot read ONNX."""

import math
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

Kind = Literal["conv", "depthwise", "linear", "add", "max_pool", "mean"]
Activation = Literal["none", "relu", "relu6"]


@dataclass
class Layer:
    """Windows are square and padded equally on all sides. `mean` gives [batch, channels]."""

    kind: Kind
    inputs: list[str]
    output: str
    # Without the batch axis, channels first.
    shape: tuple[int, ...]
    activation: Activation = "none"
    window: int = 1
    stride: int = 1
    padding: int = 0
    # Output channels come first.
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    bias: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))


@dataclass(frozen=True)
class ConvNet:
    """The last layer gives the output."""

    input_shape: tuple[int, ...]
    layers: list[Layer]


def read_convnet(path: Path) -> ConvNet:
    """Raises NotImplementedError for a node that has no such layer."""
    graph = _fold(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    readers = Counter(name for node in graph.node for name in node.input)
    producers: dict[str, Layer] = {}
    layers = []
    for node in graph.node:
        shape = shapes[node.output[0]]
        if node.op_type in ("Relu", "Clip", "Flatten"):
            layer = producers[node.input[0]]
            if readers[node.input[0]] != 1:
                raise _unsupported(node)
            _absorb(layer, node, constants)
            layer.output, layer.shape = node.output[0], shape
        else:
            layer = _read_layer(node, shape, constants)
            layers.append(layer)
        producers[layer.output] = layer
    return ConvNet(shapes[graph.input[0].name], layers)


def _fold(path: Path) -> onnx.ModelProto:
    """Fold BatchNorm and constants, with those rewrites of ONNX Runtime that keep to ONNX."""
    import onnxruntime as ort

    with tempfile.TemporaryDirectory() as folder:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return onnx.shape_inference.infer_shapes(onnx.load(options.optimized_model_filepath))


def _unsupported(node: onnx.NodeProto) -> NotImplementedError:
    return NotImplementedError(f"{node.name} ({node.op_type}) has no fused layer in this form")


def _absorb(layer: Layer, node: onnx.NodeProto, constants: dict[str, np.ndarray]) -> None:
    if node.op_type == "Flatten" and layer.kind == "mean":
        return
    if layer.activation != "none" or layer.kind in ("max_pool", "mean"):
        raise _unsupported(node)
    if node.op_type == "Relu":
        layer.activation = "relu"
    elif node.op_type == "Clip" and [constants.get(name) for name in node.input[1:]] == [0, 6]:
        layer.activation = "relu6"
    else:
        raise _unsupported(node)


def _read_layer(
    node: onnx.NodeProto, shape: tuple[int, ...], constants: dict[str, np.ndarray]
) -> Layer:
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    inputs, output = [name for name in node.input if name not in constants], node.output[0]
    match node.op_type:
        case "Conv" if attributes.get("group", 1) == 1:
            layer = Layer("conv", inputs, output, shape)
        case "Conv" if constants[node.input[1]].shape[:2] == (attributes["group"], 1):
            layer = Layer("depthwise", inputs, output, shape)
        case "Gemm" if attributes.get("transB") == 1:
            layer = Layer("linear", inputs, output, shape)
        case "MaxPool" if not attributes.get("ceil_mode"):
            layer = Layer("max_pool", inputs, output, shape)
        case "Add" if len(inputs) == 2:
            layer = Layer("add", inputs, output, shape)
        case "GlobalAveragePool":
            layer = Layer("mean", inputs, output, shape)
        case "ReduceMean" if attributes.get("axes") == [2, 3] and len(shape) == 1:
            layer = Layer("mean", inputs, output, shape)
        case _:
            raise _unsupported(node)
    if node.op_type in ("Conv", "Gemm"):
        layer.weights = constants[node.input[1]]
        has_bias = len(node.input) > 2
        layer.bias = constants[node.input[2]] if has_bias else np.zeros(shape[0], np.float32)
    if node.op_type in ("Conv", "MaxPool"):
        layer.window, layer.stride, layer.padding = _read_window(node, attributes)
    return layer


def _read_window(node: onnx.NodeProto, attributes: dict[str, Any]) -> tuple[int, int, int]:
    sides = attributes["kernel_shape"], attributes.get("strides", [1]), attributes.get("pads", [0])
    if math.prod(attributes.get("dilations", [])) != 1 or any(len(set(s)) > 1 for s in sides):
        raise _unsupported(node)
    return sides[0][0], sides[1][0], sides[2][0]
