"""Seeded random models: a few blocks on an image, then on a sequence, then on a vector."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from networks import Net
from onnx import TensorProto, helper
from small_models import port, save_model


@dataclass
class Value:
    name: str
    #: Without the batch. Images are [channels, height, width], and sequences [steps, features].
    shape: tuple[int, ...]


class RandomNet(Net):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def width(self) -> int:
        return self.pick(3, 4, 7, 8, 16, 21, 40, 70)

    def activation(self, x: str) -> str:
        kind = self.pick("Relu", "LeakyRelu", "HardSwish", "Tanh", "Elu", "silu", "relu6", "gelu")
        if kind == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "gelu":
            gate = self.op(
                "Add", self.op("Erf", self.op("Div", x, np.array(2**0.5))), np.array(1.0)
            )
            return self.op("Mul", self.op("Mul", x, gate), np.array(0.5))
        return self.relu6(x) if kind == "relu6" else self.op(kind, x)

    def dense(self, x: Value, outputs: int) -> Value:
        y = self.op("MatMul", x.name, self.filters(outputs, x.shape[-1]).T)
        if self.pick(True, False):
            y = self.op("Add", y, self.rng.normal(0, 0.2, outputs))
        return Value(y, (*x.shape[:-1], outputs))


def convolution(net: RandomNet, x: Value) -> Value:
    channels, height, width = x.shape
    groups = net.pick(1, 1, channels, 2 - channels % 2)
    outputs = channels * net.pick(1, 1, 2) if groups == channels else net.width() * groups
    size, stride, dilation = net.pick(1, 3, 3, 5), net.pick(1, 1, 2), net.pick(1, 1, 2)
    bias = net.pick([], [net.rng.normal(0, 0.2, outputs)])
    filters = net.filters(outputs, channels // groups, size, size) * 1.5
    geometry = {
        "pads": [size // 2 * dilation] * 4,
        "strides": [stride] * 2,
        "dilations": [dilation] * 2,
    }
    y = net.op("Conv", x.name, filters, *bias, group=groups, **geometry)
    if net.pick(True, False):
        y = net.op(
            "BatchNormalization",
            y,
            *(net.rng.uniform(low, low + 1, outputs) for low in (0.5, -0.5, -0.5, 0.5)),
        )
    return Value(net.activation(y), (outputs, -(-height // stride), -(-width // stride)))


def residual(net: RandomNet, x: Value) -> Value:
    inner = net.width()
    branch = net.conv(net.activation(net.conv(x.name, x.shape[0], inner)), inner, x.shape[0], 1)
    return Value(net.activation(net.op("Add", x.name, branch)), x.shape)


def squeeze_excite(net: RandomNet, x: Value) -> Value:
    means = net.conv(net.op("GlobalAveragePool", x.name), x.shape[0], x.shape[0], 1)
    return Value(net.op("Mul", x.name, net.op(net.pick("Sigmoid", "HardSigmoid"), means)), x.shape)


def shuffle(net: RandomNet, x: Value) -> Value:
    channels, *sizes = x.shape
    both = net.op("Concat", x.name, net.activation(net.conv(x.name, channels, channels)), axis=1)
    halves = net.op("Reshape", both, np.array([0, 2, channels, *sizes]))
    mixed = net.op("Transpose", halves, perm=[0, 2, 1, 3, 4])
    return Value(net.op("Reshape", mixed, np.array([0, -1, *sizes])), (2 * channels, *sizes))


def pool(net: RandomNet, x: Value) -> Value:
    y = net.op(
        net.pick("MaxPool", "AveragePool"),
        x.name,
        kernel_shape=[3, 3],
        pads=[1] * 4,
        strides=[2, 2],
    )
    return Value(y, (x.shape[0], -(-x.shape[1] // 2), -(-x.shape[2] // 2)))


def enlarge(net: RandomNet, x: Value) -> Value:
    channels, height, width = x.shape
    if net.pick(True, False):
        y = net.op(
            "Resize", x.name, "", np.array([1, 1, 2.0, 2.0]), mode=net.pick("nearest", "linear")
        )
        return Value(y, (channels, 2 * height, 2 * width))
    outputs, pad = net.width(), net.pick(0, 1)
    filters = net.filters(outputs, channels, 2 + 2 * pad, 2 + 2 * pad).swapaxes(0, 1) * 2
    y = net.op("ConvTranspose", x.name, filters, strides=[2, 2], pads=[pad] * 4)
    return Value(y, (outputs, 2 * height, 2 * width))


def perceptron(net: RandomNet, x: Value) -> Value:
    y = net.dense(x, net.width())
    return Value(net.activation(y.name), y.shape)


def normalization(net: RandomNet, x: Value) -> Value:
    x = net.dense(x, net.pick(16, 21, 40))
    gain, shift = net.rng.uniform(0.5, 1.5, x.shape[-1]), net.rng.normal(0, 0.2, x.shape[-1])
    return Value(net.op("LayerNormalization", x.name, gain, shift), x.shape)


def attention(net: RandomNet, x: Value, heads: int = 0, size: int = 0) -> Value:
    heads, size = heads or net.pick(1, 2, 3), size or net.pick(4, 6, 16)

    def split(*perm: int) -> str:
        parts = net.op("Reshape", net.dense(x, heads * size).name, np.array([0, 0, heads, size]))
        return net.op("Transpose", parts, perm=perm)

    scores = net.op(
        "Mul", net.op("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1)), np.array(size**-0.5)
    )
    if net.pick(True, False):
        scores = net.op("Add", scores, np.triu(np.full([x.shape[0]] * 2, -3e38), 1))
    context = net.op("MatMul", net.op("Softmax", scores, axis=-1), split(0, 2, 1, 3))
    joined = net.op(
        "Reshape", net.op("Transpose", context, perm=[0, 2, 1, 3]), np.array([0, 0, -1])
    )
    mixed = net.dense(Value(joined, (x.shape[0], heads * size)), x.shape[1])
    return Value(net.op("Add", x.name, mixed.name), x.shape)


def recurrent(net: RandomNet, x: Value) -> Value:
    (kind, gates), size = net.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), net.pick(5, 16, 48)
    direction, ways = net.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    w, r = (
        net.filters(ways * gates * size, depth).reshape(ways, -1, depth)
        for depth in (x.shape[1], size)
    )
    steps = net.op("Transpose", x.name, perm=[1, 0, 2])
    states = net.op(kind, steps, w, r / 2, hidden_size=size, direction=direction)
    y = net.op("Reshape", net.op("Transpose", states, perm=[2, 0, 1, 3]), np.array([0, 0, -1]))
    return Value(y, (x.shape[0], ways * size))


def branches(net: RandomNet, x: Value) -> Value:
    outputs = net.width()

    def side() -> object:
        first = len(net.nodes)
        result = helper.make_tensor_value_info(
            net.activation(net.dense(x, outputs).name), TensorProto.FLOAT, None
        )
        graph = helper.make_graph(net.nodes[first:], "side", [], [result])
        del net.nodes[first:]
        return graph

    limit = np.array(net.pick(-100.0, 100.0))
    condition = net.op("Less", net.op("ReduceMax", "x", keepdims=0), limit)
    return Value(
        net.op("If", condition, then_branch=side(), else_branch=side()), (*x.shape[:-1], outputs)
    )


Block = Callable[[RandomNet, Value], Value]
ON_IMAGES: list[Block] = [
    convolution,
    convolution,
    residual,
    squeeze_excite,
    shuffle,
    pool,
    enlarge,
]
ON_SEQUENCES: list[Block] = [perceptron, normalization, attention, recurrent, branches]


def save_random_model(folder: Path, seed: int) -> tuple[Path, tuple[int, ...]]:
    """The file, and the shape of a sample of its input x."""
    net = RandomNet(seed)
    x = first = Value("x", (net.pick(1, 3, 4), net.pick(5, 8, 11), net.pick(6, 9)))
    for block in [convolution, *(net.pick(*ON_IMAGES) for _ in range(net.pick(1, 2, 3)))]:
        x = block(net, x)
    outputs = net.pick([], [x])
    rows = net.op("Transpose", net.op("ReduceMean", x.name, axes=[2], keepdims=0), perm=[0, 2, 1])
    x = Value(rows, (x.shape[2], x.shape[0]))
    for _ in range(net.pick(1, 2, 3)):
        x = net.pick(*ON_SEQUENCES)(net, x)
    outputs.append(net.dense(Value(net.op("Flatten", x.name), (x.shape[0] * x.shape[1],)), 10))
    ports = [port(value.name, ["batch", *value.shape]) for value in [first, *outputs]]
    return save_model(
        folder / "float.onnx", net.nodes, ports[:1], ports[1:], net.weights
    ), first.shape
