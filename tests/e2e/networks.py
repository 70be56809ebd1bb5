"""Small seeded networks of the kinds that `quantize` meets."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from small_models import port, save_model


class Net:
    """A network with seeded weights on the input x, of shape [batch, 4, 8, 8]."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.numbers = itertools.count()
        self.weights: dict[str, np.ndarray] = {}

    def op(self, kind: str, *operands: str | np.ndarray, **attributes: object) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        output = f"{kind}{next(self.numbers)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.weights)}"
        self.weights[name] = value.astype(np.float32) if value.dtype.kind == "f" else value
        return name

    def filters(self, *shape: int) -> np.ndarray:
        return self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    def conv(self, x: str, inputs: int, outputs: int, size: int = 3, groups: int = 1) -> str:
        weights = self.filters(outputs, inputs // groups, size, size)
        bias = self.rng.normal(0, 0.1, outputs)
        return self.op("Conv", x, weights, bias, pads=[size // 2] * 4, group=groups)

    def relu6(self, x: str) -> str:
        return self.op("Clip", x, np.array(0.0), np.array(6.0))

    def classifier(self, x: str, inputs: int) -> str:
        features = self.op("Flatten", self.op("GlobalAveragePool", x))
        return self.op("Gemm", features, self.filters(5, inputs), transB=1)


Output = tuple[str, list[int]]


def residual(net: Net) -> Output:
    stem = net.op("Relu", net.conv("x", 4, 8))
    trunk = net.op("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    branch = net.conv(net.op("Relu", net.conv(trunk, 8, 12)), 12, 12)
    trunk = net.op("Relu", net.op("Add", branch, net.conv(trunk, 8, 12, 1)))
    trunk = net.op("Relu", net.op("Add", net.conv(trunk, 12, 12), trunk))
    return net.classifier(trunk, 12), [5]


def mobile(net: Net) -> Output:
    trunk = net.op("HardSwish", net.conv("x", 4, 8))
    wide = net.relu6(net.conv(net.relu6(net.conv(trunk, 8, 24, 1)), 24, 24, groups=24))
    gate = net.op("HardSigmoid", net.conv(net.op("GlobalAveragePool", wide), 24, 24, 1))
    trunk = net.op("Add", trunk, net.conv(net.op("Mul", wide, gate), 24, 8, 1))
    return net.classifier(trunk, 8), [5]


def detector(net: Net) -> Output:
    branches = [net.op("Relu", net.conv("x", 4, 5)), net.op("LeakyRelu", net.conv("x", 4, 3, 1))]
    features = net.op("AveragePool", net.op("Concat", *branches, axis=1), kernel_shape=[3, 3])
    boxes = net.op("Mul", net.op("Sigmoid", net.conv(features, 8, 4)), np.array(640.0))
    scores = net.op("Sigmoid", net.conv(features, 8, 2))
    return net.op("Concat", boxes, scores, axis=1), [6, 6, 6]


def tokens(net: Net) -> Output:
    rows = net.op("Reshape", "x", np.array([0, 16, 16]))
    hidden = net.op("Tanh", net.op("MatMul", rows, net.filters(20, 16).T))
    product = net.op("MatMul", hidden, net.filters(6, 20).T)
    return net.op("Add", product, net.rng.normal(0, 0.1, 6)), [16, 6]


def degenerate(net: Net) -> Output:
    """Channels with zero and tiny weights beside large biases, and a layer that never fires."""
    weights = net.filters(4, 4, 1, 1) * np.array([0, 1e-9, 1, 1]).reshape(4, 1, 1, 1)
    alive = net.op("Conv", "x", weights, np.array([0.8, -2.5, 0, 0.1]))
    dead = net.op("Relu", net.op("Conv", "x", net.filters(4, 4, 1, 1), np.full(4, -50.0)))
    return net.conv(net.op("Add", alive, net.conv(dead, 4, 4)), 4, 3), [3, 8, 8]


def save_network(network: Callable[[Net], Output], folder: Path) -> tuple[Path, str]:
    """The file, and the name of its output."""
    net = Net()
    output, shape = network(net)
    ports = [port("x", ["batch", 4, 8, 8])], [port(output, ["batch", *shape])]
    return save_model(folder / "float.onnx", net.nodes, *ports, net.weights), output


def sqnr_db(actual: np.ndarray, expected: np.ndarray) -> float:
    noise = np.square(actual.astype(np.float64) - expected).sum()
    return float(10 * np.log10(np.square(expected).sum() / max(noise, 1e-30)))
