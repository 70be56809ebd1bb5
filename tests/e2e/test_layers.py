"""Convolutions, pools, products and quantization against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from driver import onnxruntime_outputs
from onnx import helper, numpy_helper
from onnxruntime import quantization
from small_models import port, samples, save_arrays, save_model

SCALES = np.array([0.02, 0.05, 0.01], np.float32)


def layer(op, shape, *operands, **attributes):
    """An operand that is a tuple is the shape of seeded weights; a list, that of an input."""
    return pytest.param(op, shape, operands, attributes, id=f"{op}-{shape}-{attributes}")


def resize(shape, scales, **attributes):
    no_region = np.zeros(0, np.float32)
    return layer("Resize", shape, no_region, np.array(scales, np.float32), **attributes)


LAYERS = [
    layer("Conv", (2, 3, 11, 9), (20, 3, 7, 7), (20,), strides=[2, 2], pads=[3, 3, 3, 3]),
    layer("Conv", (1, 4, 8, 7), (6, 4, 2, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    layer("Conv", (1, 4, 8, 7), (6, 4, 2, 4), auto_pad="SAME_LOWER"),
    layer("Conv", (1, 4, 8, 7), (6, 2, 3, 3), auto_pad="VALID", group=2, dilations=[2, 1]),
    layer("Conv", (1, 5, 6, 6), (10, 1, 3, 3), (10,), group=5, pads=[1, 0, 2, 1]),
    layer("Conv", (2, 3, 40), (7, 3, 5), (7,), strides=[2], pads=[2, 1]),
    layer("Conv", (2, 19, 40), (19, 1, 3), group=19, dilations=[4], pads=[4, 4]),
    layer("MaxPool", (2, 21, 9, 8), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    layer("MaxPool", (1, 3, 8, 7), kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    layer("MaxPool", (1, 3, 9, 9), kernel_shape=[2, 2], dilations=[2, 3]),
    layer("MaxPool", (2, 5, 17), kernel_shape=[4], strides=[3], auto_pad="SAME_UPPER"),
    layer("AveragePool", (2, 21, 7, 8), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    layer("AveragePool", (1, 3, 7, 8), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    layer("AveragePool", (1, 3, 8, 8), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    layer("GlobalAveragePool", (3, 70, 5, 4)),
    layer("GlobalMaxPool", (3, 70, 5)),
    layer(
        "ConvTranspose", (2, 6, 9), (6, 5, 3), (5,), strides=[2], pads=[1, 1], output_padding=[1]
    ),
    layer("ConvTranspose", (1, 4, 5, 6), (4, 3, 4, 4), (3,), strides=[2, 2], pads=[1, 1, 1, 1]),
    layer("ConvTranspose", (1, 4, 5, 6), (4, 3, 2, 5), (6,), strides=[3, 2], group=2),
    layer(
        "ConvTranspose", (1, 4, 12, 6), (4, 1, 3, 3), group=4, dilations=[5, 1], pads=[11, 1, 10, 3]
    ),
    layer(
        "ConvTranspose",
        (1, 2, 7, 6),
        (2, 3, 3, 2),
        dilations=[2, 3],
        strides=[2, 2],
        pads=[7, 0, 1, 5],
    ),
    layer("ConvTranspose", (1, 2, 4, 4), (2, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    layer("ConvTranspose", (1, 2, 4, 4), (2, 3, 3, 3), strides=[3, 2], output_shape=[13, 8]),
    layer("ConvTranspose", (2, 3, 3, 4, 5), (3, 2, 2, 3, 3), (2,), strides=[2, 1, 2]),
    layer(
        "Conv", (2, 3, 5, 6, 7), (9, 3, 3, 2, 3), (9,), strides=[2, 1, 2], pads=[1, 0, 1, 2, 1, 1]
    ),
    layer("Conv", (1, 6, 6, 6, 5), (6, 1, 3, 3, 3), group=6, dilations=[2, 2, 1], pads=[1] * 6),
    layer("MaxPool", (2, 5, 6, 7, 8), kernel_shape=[3, 2, 3], strides=[2, 2, 1], pads=[1] * 6),
    layer("AveragePool", (2, 5, 6, 7, 8), kernel_shape=[3, 2, 3], strides=[2, 2, 1], pads=[1] * 6),
    layer("GlobalAveragePool", (2, 5, 3, 4, 2)),
    layer("LpPool", (2, 3, 7, 8), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], p=3),
    layer("GlobalLpPool", (2, 3, 7)),
    resize((2, 3, 5, 4), [1, 1, 2, 3]),
    resize((1, 3, 10, 9), [1, 1, 0.7, 1.5], nearest_mode="ceil"),
    resize((2, 3, 5, 4), [1, 1, 2.5, 2], mode="linear"),
    resize(
        (1, 2, 4, 5, 4),
        [1, 1, 2, 2, 2],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    resize((1, 3, 9, 8), [1, 1, 1.5, 0.75], mode="cubic", exclude_outside=1),
    resize((1, 3, 16, 12), [1, 1, 0.5, 0.25], mode="linear", antialias=1),
    layer("Gather", (2, 9, 300), np.random.default_rng(0).integers(-300, 300, 70), axis=2),
    layer("Gather", (3, 50, 6), np.array([5, 0, 2]), axis=2),
    layer("Gemm", (7, 33), (18, 33), (18,), transB=1),
    layer("Gemm", (33, 7), (33, 18), (7, 1), transA=1, alpha=0.5, beta=2.0),
    layer("Gemm", (7, 33), [18, 33], [18], transB=1, alpha=3.0),
    layer("MatMul", (2, 5, 33), (33, 70)),
    layer("MatMul", (2, 1, 5, 9), [3, 9, 70]),
    layer("MatMul", (9,), [2, 9, 4]),
    layer("MatMul", (4, 9), [9]),
    layer("QuantizeLinear", (4, 3, 5), np.float32(0.01), np.uint8(100)),
    layer("QuantizeLinear", (4, 3, 5), SCALES, np.array([-3, 0, 50], np.int8)),
    layer("QuantizeLinear", (3, 5), SCALES, np.array([9, 0, 999], np.uint16), axis=0),
    layer("QuantizeLinear", (1, 11), SCALES[None], np.ones((1, 3), np.int8), block_size=4),
]


@pytest.mark.parametrize(("op", "shape", "operands", "attributes"), LAYERS)
def test_layer_matches_onnxruntime(bitfold, tmp_path, op, shape, operands, attributes):
    names = [f"operand{i}" for i in range(len(operands))]
    feed, constants = {"x": samples(*shape)}, []
    for seed, (name, operand) in enumerate(zip(names, operands, strict=True)):
        if isinstance(operand, list):
            feed[name] = samples(*operand, seed=seed)
        else:
            array = samples(*operand, seed=seed) if isinstance(operand, tuple) else operand
            constants.append(numpy_helper.from_array(np.asarray(array), name))
    nodes = [helper.make_node(op, ["x", *names], ["y"], **attributes)]
    if op == "QuantizeLinear":
        nodes.append(helper.make_node("DequantizeLinear", ["y", *names], ["z"], **attributes))
    inputs = [port(name, array.shape) for name, array in feed.items()]
    graph = helper.make_graph(nodes, op, inputs, [port(nodes[-1].output[0], None)], constants)
    model = tmp_path / "model.onnx"
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), model)
    np.savez(tmp_path / "feed.npz", **{name: array[None] for name, array in feed.items()})

    (actual,) = bitfold.outputs(model, tmp_path / "feed.npz").values()
    (expected,) = onnxruntime_outputs(model, feed).values()
    np.testing.assert_allclose(actual[0], expected, rtol=1e-4, atol=1e-4, strict=True)


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    ("activations", "weights"), [("QUInt8", "QInt8"), ("QInt8", "QInt8"), ("QUInt8", "QUInt8")]
)
def test_qdq_model_of_onnxruntime_runs_in_integers(bitfold, demo, tmp_path, activations, weights):
    name = onnx.load(demo / "model.onnx").graph.input[0].name
    feed = {name: np.random.default_rng(0).random((16, 1, 28, 28), np.float32)}
    np.savez(tmp_path / "feed.npz", **feed)
    model = tmp_path / "foreign.onnx"
    quantization.quantize_static(
        demo / "model.onnx",
        model,
        Feeds(feed),
        per_channel=True,
        activation_type=quantization.QuantType[activations],
        weight_type=quantization.QuantType[weights],
    )

    (actual,) = bitfold.outputs(model, tmp_path / "feed.npz").values()
    (expected,) = onnxruntime_outputs(model, feed).values()
    step = np.ptp(expected) / 255  # The logits are quantized too.
    assert np.abs(actual - expected).max() < 2.5 * step
    kernels = [row["kernel"] for row in bitfold.json("bench", model, "--seconds", 0.01)["layers"]]
    assert any("gemm int8" in kernel for kernel in kernels)
    assert not any("float" in kernel for kernel in kernels)


def test_every_float16_widens_exactly(bitfold, tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[None, np.isfinite(halves)][:, 1:]
    nodes = [helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT)]
    ports = [port("x", halves.shape, np.float16)], [port("y", halves.shape)]
    model = save_model(tmp_path / "model.onnx", nodes, *ports)

    (actual,) = bitfold.outputs(model, save_arrays(tmp_path / "x.npz", x=halves)).values()
    np.testing.assert_array_equal(actual, halves.astype(np.float32), strict=True)
