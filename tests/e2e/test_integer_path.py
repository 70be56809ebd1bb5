"""The blocks of convolutional networks stay on bytes, and agree with ONNX Runtime."""

import numpy as np
import pytest
from driver import onnxruntime_outputs
from onnx import helper
from small_models import port, samples, save_arrays, save_model

CHANNELS = 12
SIDE = 10


class Network:
    def __init__(self):
        self.nodes, self.weights = [], {}

    def op(self, op, *inputs, outputs=1, **attributes):
        """An input that is not a name becomes a constant."""
        names = [self.constant(x) if not isinstance(x, str) else x for x in inputs]
        made = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, made, **attributes))
        return made[0] if outputs == 1 else made

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def seeded(self, *shape):
        return samples(*shape, seed=len(self.weights)) / np.float32(np.prod(shape[1:]) ** 0.5)

    def conv(self, x, inputs=CHANNELS, outputs=CHANNELS, kernel=(1, 1), group=1):
        weights = self.seeded(outputs, inputs // group, *kernel)
        pads = [size // 2 for size in kernel] * 2
        return self.op("Conv", x, weights, self.seeded(outputs), pads=pads, group=group)

    def save(self, folder, y, shape):
        ports = [port("x", ["batch", *shape])], [port(y, None)]
        return save_model(folder / "model.onnx", self.nodes, *ports, self.weights)


def silu(n, x):
    return n.op("Mul", x, n.op("Sigmoid", x))


def gelu(n, x):
    gate = n.op("Add", n.op("Erf", n.op("Div", x, np.float32(2**0.5))), np.float32(1))
    return n.op("Mul", n.op("Mul", x, gate), np.float32(0.5))


def squeeze_excite(n, x):
    squeezed = n.op("Relu", n.conv(n.op("GlobalAveragePool", x)))
    return n.op("Mul", x, n.op("HardSigmoid", n.conv(squeezed)))


def shuffle_then_split(n, x):
    grouped = n.op("Reshape", x, [-1, 2, CHANNELS // 2, SIDE, SIDE])
    swapped = n.op("Transpose", grouped, perm=[0, 2, 1, 3, 4])
    shuffled = n.op("Reshape", swapped, [-1, CHANNELS, SIDE, SIDE])
    kept, changed = n.op("Split", shuffled, axis=1, outputs=2)
    return n.op("Concat", kept, n.conv(changed, CHANNELS // 2, CHANNELS // 2), axis=1)


def shuffle_by_gather(n, x):
    pairs = n.op("Transpose", n.op("Reshape", x, [-1, 2, SIDE * SIDE]), perm=[1, 0, 2])
    halves = n.op("Reshape", pairs, [2, -1, CHANNELS // 2, SIDE, SIDE])
    changed = n.conv(n.op("Gather", halves, 1), CHANNELS // 2, CHANNELS // 2)
    return n.op("Concat", n.op("Gather", halves, 0), changed, axis=1)


def focus(n, x):
    starts = [[0, 0], [1, 0], [0, 1], [1, 1]]
    parts = [n.op("Slice", x, start, [SIDE, SIDE], [2, 3], [2, 2]) for start in starts]
    return n.conv(n.op("Concat", *parts, axis=1), 4 * CHANNELS, kernel=(3, 3))


def enlarge(n, x, mode):
    return n.op("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode=mode)


def transposed(n, x):
    weights = n.seeded(CHANNELS, CHANNELS, 4, 4)
    return n.op("Relu", n.op("ConvTranspose", x, weights, strides=[2, 2], pads=[1] * 4))


def padded_pool(n, x):
    padded = n.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1])
    return n.op("AveragePool", padded, kernel_shape=[3, 3], strides=[2, 2])


# Each block, with the steps that it may take besides layers.
BLOCKS = {
    "silu": (silu, set()),
    "3 x 3 depthwise silu": (lambda n, x: silu(n, n.conv(x, kernel=(3, 3), group=CHANNELS)), set()),
    "5 x 5 depthwise silu": (lambda n, x: silu(n, n.conv(x, kernel=(5, 5), group=CHANNELS)), set()),
    "silu of a pool": (
        lambda n, x: silu(n, n.op("MaxPool", x, kernel_shape=[2, 2])),
        {"MaxPool", "Lookup"},
    ),
    "hard swish": (lambda n, x: n.op("HardSwish", x), set()),
    "gelu": (gelu, set()),
    "sigmoid": (lambda n, x: n.op("Sigmoid", x), set()),
    "leaky relu": (lambda n, x: n.op("LeakyRelu", x, alpha=0.1), set()),
    "prelu": (lambda n, x: n.op("PRelu", x, n.seeded(CHANNELS, 1, 1) / 2), set()),
    "squeeze-excite": (squeeze_excite, {"AveragePool", "Mul"}),
    "shuffle, split": (shuffle_then_split, {"PickChannels", "Split", "Lookup", "Concat"}),
    "shuffle, gather": (shuffle_by_gather, {"PickChannels", "Lookup", "Concat"}),
    "focus": (focus, set()),
    "nearest": (lambda n, x: enlarge(n, x, "nearest"), {"Resize"}),
    "bilinear": (lambda n, x: enlarge(n, x, "linear"), {"Resize"}),
    "transposed": (transposed, {"Transpose", "Slice"}),
    "padded pool": (padded_pool, {"AveragePool"}),
}


def sqnr(actual, expected):
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((actual - expected) ** 2), 1e-30))


def quantize_and_compare(bitfold, folder, model, shape, *options):
    """Checks the float and the quantized model against ONNX Runtime, and gives the second."""
    feed = {"x": samples(16, *shape)}
    data = save_arrays(folder / "data.npz", **feed)
    quantized = folder / "quantized.onnx"
    bitfold("quantize", model, "--data", data, "-o", quantized, "--no-budget", *options)
    (exact,) = onnxruntime_outputs(model, feed).values()
    (expected,) = onnxruntime_outputs(quantized, feed).values()
    (actual,) = bitfold.outputs(quantized, data, "--threads", 2).values()
    (plain,) = bitfold.outputs(quantized, data, env={"BITFOLD_ISA": "scalar"}).values()
    assert sqnr(actual, expected) > 45
    assert sqnr(actual, exact) > 25
    if "weight-only" not in options:
        np.testing.assert_array_equal(actual, plain)
    return bitfold.json("bench", quantized, "--seconds", 0.01, "--threads", 1)["layers"]


@pytest.mark.parametrize("name", BLOCKS)
def test_block_stays_on_bytes(bitfold, tmp_path, name):
    block, allowed = BLOCKS[name]
    n = Network()
    y = n.conv(block(n, n.conv("x", 3, kernel=(3, 3))))
    shape = (3, SIDE, SIDE)
    steps = quantize_and_compare(bitfold, tmp_path, n.save(tmp_path, y, shape), shape)

    layers = [i for i, step in enumerate(steps) if step["op"] == "Conv"]
    inside = steps[layers[0] : layers[-1] + 1]
    assert all(step["integer"] for step in inside)
    assert {step["op"] for step in inside} <= allowed | {"Conv"}


@pytest.mark.parametrize("scheme", ["static", "dynamic", "weight-only", "kmeans"])
def test_volumes_are_quantized_like_any_layer(bitfold, tmp_path, scheme):
    n = Network()
    x = n.op("Relu", n.conv("x", 4, kernel=(3, 3, 3)))
    x = n.op("Add", x, n.conv(x, kernel=(3, 3, 3), group=CHANNELS))
    x = n.op("MaxPool", x, kernel_shape=[2, 2, 2], strides=[2, 2, 2])
    y = n.op("ConvTranspose", x, n.seeded(CHANNELS, 5, 2, 2, 2), strides=[2, 2, 2])
    shape = (4, 6, 6, 8)
    options = ("--scheme", scheme, "--bits", 8)
    steps = quantize_and_compare(bitfold, tmp_path, n.save(tmp_path, y, shape), shape, *options)

    integer = [step["integer"] for step in steps if step["op"] == "Conv"]
    assert integer == [scheme != "weight-only"] * 3


@pytest.mark.parametrize("activation", [silu, lambda n, x: n.op("Relu", x)], ids=["silu", "relu"])
def test_narrow_channels_are_widened_before_a_join_and_a_shuffle(bitfold, tmp_path, activation):
    n = Network()
    half = CHANNELS // 2
    sizes = np.geomspace(1, 1e-2, CHANNELS, dtype=np.float32)[:, None, None, None]
    parts = [n.op("Conv", "x", n.seeded(half, 3, 1, 1) * part) for part in np.split(sizes, 2)]
    joined = n.op("Concat", *(activation(n, part) for part in parts), axis=1)
    order = np.random.default_rng(0).permutation(CHANNELS)
    weights = n.seeded(CHANNELS, CHANNELS, 1, 1) / sizes[order].reshape(1, -1, 1, 1)
    y = n.op("Conv", n.op("Gather", joined, order, axis=1), weights)
    shape = (3, SIDE, SIDE)
    steps = quantize_and_compare(bitfold, tmp_path, n.save(tmp_path, y, shape), shape)

    assert "Mul" not in {step["op"] for step in steps}
