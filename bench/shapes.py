"""Small seeded networks, at sizes that nothing was tuned for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.datasets import INPUT
from bench.files import atomically
from bench.models import BATCH_AXIS, OUTPUT

SEED = 0
SAMPLES = {"calib.npz": 32, "test.npz": 10}
CLASSES = 37
HEADS = 4


@dataclass(frozen=True)
class Shape:
    """`size` is an image's height and width, or a sequence's length."""

    kind: str
    size: tuple[int, ...]
    channels: int
    batch: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{'x'.join(map(str, self.size))}-c{self.channels}-b{self.batch}"


def sweep() -> list[Shape]:
    random = np.random.default_rng(SEED)

    def channels(least: int, most: int, step: int) -> int:
        return int(random.choice([n for n in range(least, most, step) if n % 16]))

    def image(least: int, most: int) -> tuple[int, ...]:
        return tuple(int(side) | 1 for side in random.integers(least, most, 2))

    lengths = {16: 10, int(random.integers(17, 100)): 3, int(random.integers(100, 300)): 1, 512: 1}
    return [
        *(Shape("residual", image(25, 65), channels(36, 90, 1), n) for n in (1, 3, 10)),
        *(Shape("mobile", image(65, 130), channels(18, 44, 1), n) for n in (1, 3, 10)),
        *(Shape("encoder", (x,), channels(160, 320, HEADS), n) for x, n in lengths.items()),
    ]


class _Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(SEED)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str | np.ndarray | float, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def weights(self, fan_in: float, *dims: int) -> np.ndarray:
        return self.random.normal(0, fan_in**-0.5, dims)

    def conv(self, x: str, inputs: int, outputs: int, side: int, step: int, group: int = 1) -> str:
        depth = inputs // group
        kernel = self.weights(depth * side**2 / 2, outputs, depth, side, side)
        window = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [step] * 2}
        return self.op("Conv", x, kernel, self.weights(100, outputs), group=group, **window)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, inputs, outputs))
        return self.op("Add", product, self.weights(100, outputs))

    def classify(self, x: str, channels: int) -> str:
        pooled = self.op("Flatten", self.op("GlobalAveragePool", x))
        matrix = self.weights(channels, CLASSES, channels)
        return self.op("Gemm", pooled, matrix, self.weights(100, CLASSES), transB=1)

    def _constant(self, value: np.ndarray | float) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def _residual(net: _Network, width: int) -> str:
    x, before = INPUT, 3
    for channels, step in (width, 1), (2 * width + 1, 2):
        x = net.op("Relu", net.conv(x, before, channels, 3, step))
        for _ in range(2):
            inner = net.op("Relu", net.conv(x, channels, channels, 3, 1))
            x = net.op("Relu", net.op("Add", x, net.conv(inner, channels, channels, 3, 1)))
        before = channels
    return net.classify(x, before)


def _mobile(net: _Network, width: int) -> str:
    def relu6(x: str) -> str:
        return net.op("Clip", x, 0.0, 6.0)

    x, before = relu6(net.conv(INPUT, 3, width, 3, 2)), width
    for channels, step in (width, 1), (2 * width + 1, 2), (2 * width + 1, 1), (3 * width, 2):
        wide = 6 * before
        y = relu6(net.conv(relu6(net.conv(x, before, wide, 1, 1)), wide, wide, 3, step, wide))
        y = net.conv(y, wide, channels, 1, 1)
        x, before = net.op("Add", x, y) if step == 1 else y, channels
    return net.classify(x, before)


def _encoder(net: _Network, width: int) -> str:
    def heads(x: str, order: list[int]) -> str:
        split = net.op("Reshape", net.dense(x, width, width), np.array([0, 0, HEADS, -1]))
        return net.op("Transpose", split, perm=order)

    def add_and_norm(x: str, y: str) -> str:
        scale, shift = 1 + net.weights(100, width), net.weights(100, width)
        return net.op("LayerNormalization", net.op("Add", x, y), scale, shift, axis=-1)

    x, by_head = INPUT, [0, 2, 1, 3]
    for _ in range(2):
        scores = net.op("MatMul", heads(x, by_head), heads(x, [0, 2, 3, 1]))
        shares = net.op("Softmax", net.op("Div", scores, (width / HEADS) ** 0.5), axis=-1)
        mixed = net.op("Transpose", net.op("MatMul", shares, heads(x, by_head)), perm=by_head)
        merged = net.op("Reshape", mixed, np.array([0, 0, width]))
        x = add_and_norm(x, net.dense(merged, width, width))
        y = net.dense(x, width, 4 * width)
        gate = net.op("Add", net.op("Erf", net.op("Div", y, 2**0.5)), 1.0)
        x = add_and_norm(x, net.dense(net.op("Mul", net.op("Mul", y, gate), 0.5), 4 * width, width))
    return net.dense(x, width, CLASSES)


def write(shape: Shape, folder: Path) -> None:
    """The model and its samples, laid out as the wild models are."""
    net, is_encoder = _Network(), shape.kind == "encoder"
    {"residual": _residual, "mobile": _mobile, "encoder": _encoder}[shape.kind](net, shape.channels)
    net.nodes[-1].output[0] = OUTPUT
    sample = (*shape.size, shape.channels) if is_encoder else (3, *shape.size)
    result = (*shape.size, CLASSES) if is_encoder else (CLASSES,)
    source, sink = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [BATCH_AXIS, *dims])
        for name, dims in ((INPUT, sample), (OUTPUT, result))
    )
    graph = helper.make_graph(net.nodes, shape.name, [source], [sink], net.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    for name, count in SAMPLES.items():
        samples = {INPUT: net.random.standard_normal((count, *sample), np.float32)}
        with atomically(folder / name) as partial:
            np.savez(partial, allow_pickle=False, **samples)
    with atomically(folder / "model.onnx") as partial:
        onnx.save(model, partial)
