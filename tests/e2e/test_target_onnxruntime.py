"""With `--target onnxruntime`, stock ONNX Runtime runs the whole model in its integer kernels."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from driver import Bitfold, onnxruntime_outputs
from networks import Net, Output, detector, mobile, residual, save_network, sqnr_db, tokens
from onnx import numpy_helper
from small_models import classifier, samples, save_arrays

TARGET = "--target", "onnxruntime"
INT8 = ("--scheme", "static")
WEIGHTS = [
    INT8,
    ("--scheme", "static", "--bits", "4"),
    ("--scheme", "kmeans", "--bits", "4"),
    ("--scheme", "kmeans", "--bits", "8"),
    ("--goal", "size"),
]
ON_BYTES = {"QuantizeLinear", "QGemm", "Transpose", "Flatten", "Reshape", "MaxPool", "NhwcMaxPool"}


def inverted_residual(net: Net) -> Output:
    """A block of MobileNetV3, with its squeeze-and-excitation."""
    trunk = net.op("HardSwish", net.conv("x", 4, 8))
    wide = net.op("HardSwish", net.conv(trunk, 8, 24, 1))
    wide = net.op("HardSwish", net.conv(wide, 24, 24, 5, groups=24))
    squeezed = net.op("Relu", net.conv(net.op("GlobalAveragePool", wide), 24, 8, 1))
    gate = net.op("HardSigmoid", net.conv(squeezed, 8, 24, 1), alpha=1 / 6)
    trunk = net.op("Add", net.conv(net.op("Mul", gate, wide), 24, 8, 1), trunk)
    hidden = net.op("HardSwish", net.classifier(trunk, 8))
    return net.op("Gemm", hidden, net.filters(3, 5), transB=1), [3]


def ends_in_convolution(net: Net) -> Output:
    return net.op("Relu", net.conv(net.op("Sigmoid", net.conv("x", 4, 8)), 8, 3)), [3, 8, 8]


def optimized(model: Path) -> tuple[onnx.GraphProto, onnxruntime.InferenceSession]:
    """The graph that ONNX Runtime runs with its default settings."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(model.with_suffix(".optimized.onnx"))
    session = onnxruntime.InferenceSession(model, options)
    return onnx.load(options.optimized_model_filepath).graph, session


def assert_fused(graph: onnx.GraphProto) -> None:
    counts = Counter(node.op_type for node in graph.node)
    assert counts["QuantizeLinear"] == 1, counts
    outputs = {output.name for output in graph.output}
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            readers = [other for other in graph.node if node.output[0] in other.input]
            assert all(x.op_type == "Transpose" and x.output[0] in outputs for x in readers)
        else:
            assert node.op_type in ON_BYTES or node.op_type.startswith("QLinear"), counts

    # Without VNNI, it adds two products of a uint8 and an int8 in 16 bits.
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("QLinearConv", "QGemm")]
    assert layers
    for layer in layers:
        assert 2 * 255 * np.abs(constants[layer.input[3]].astype(int)).max() < 2**15


def assert_on_integer_kernels(bitfold: Bitfold, model: Path) -> None:
    steps = bitfold.json("bench", model, "--seconds", 0.01)["layers"]
    in_float = Counter(step["op"] for step in steps if not step["integer"])
    assert set(in_float) <= {"QuantizeLinear", "DequantizeLinear"}
    assert set(in_float.values()) == {1}


@pytest.mark.parametrize("options", WEIGHTS, ids=" ".join)
@pytest.mark.parametrize("network", [residual, mobile, inverted_residual, ends_in_convolution])
def test_every_node_fuses(
    bitfold: Bitfold, tmp_path: Path, network: Callable[[Net], Output], options: tuple[str, ...]
) -> None:
    model, output = save_network(network, tmp_path)
    feed = {"x": samples(32, 4, 8, 8, seed=2)}
    held_out = save_arrays(tmp_path / "held_out.npz", **feed)
    data = "--data", save_arrays(tmp_path / "data.npz", x=samples(128, 4, 8, 8)), "--eval", held_out
    written = tmp_path / "quantized.onnx"

    bitfold("quantize", model, *data, *TARGET, *options, "--min-sqnr", 10, "-o", written)

    onnx.checker.check_model(written, full_check=True)
    graph, session = optimized(written)
    assert_fused(graph)
    assert_on_integer_kernels(bitfold, written)
    ours = bitfold.outputs(written, held_out)[output]
    assert sqnr_db(session.run(None, feed)[0], ours) > 35
    if options == INT8:
        assert sqnr_db(ours, onnxruntime_outputs(model, feed)[output]) > 26


@pytest.mark.parametrize("network", [detector, tokens])
def test_layers_beside_float_nodes_fuse(
    bitfold: Bitfold, tmp_path: Path, network: Callable[[Net], Output]
) -> None:
    data = save_arrays(tmp_path / "data.npz", x=samples(128, 4, 8, 8))
    model, written = save_network(network, tmp_path)[0], tmp_path / "quantized.onnx"
    bitfold("quantize", model, "--data", data, *TARGET, "-o", written)
    left = {node.op_type for node in optimized(written)[0].node}
    assert not left & {"Conv", "FusedConv", "MatMul", "Gemm", "AveragePool", "LeakyRelu"}


def test_search_raises_layers_to_float_only(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_arrays(tmp_path / "data.npz", x=samples(256, 4, 8, 8))
    model, written = save_network(residual, tmp_path)[0], tmp_path / "quantized.onnx"
    report = bitfold.json(
        "quantize", model, "--data", data, *TARGET, "--min-sqnr", 50, "-o", written
    )
    assert "dynamic" not in {layer["scheme"] for layer in report["layers"]}
    assert {layer["activation_bits"] for layer in report["layers"]} - {8} == {32}


def test_demo_model_fuses(bitfold: Bitfold, demo: Path, tmp_path: Path) -> None:
    written = tmp_path / "quantized.onnx"
    data = "--data", demo / "data", "--eval", demo / "data"
    assert bitfold.json("quantize", demo / "model.onnx", *data, *TARGET, "-o", written)[
        "within_budget"
    ]
    assert_fused(optimized(written)[0])
    assert_on_integer_kernels(bitfold, written)


@pytest.mark.parametrize(
    "options", [("weight-only",), ("weight-only", "--bits", "4"), ("kmeans",), ("fp16",)], ids=str
)
def test_weights_of_float_layers_are_decoded_once(
    bitfold: Bitfold, tmp_path: Path, options: tuple[str, ...]
) -> None:
    written = tmp_path / "quantized.onnx"
    bitfold("quantize", classifier(tmp_path), *TARGET, "--scheme", *options, "-o", written)
    graph, session = optimized(written)
    assert not {"DequantizeLinear", "Cast", "Gather", "Mul"} & {node.op_type for node in graph.node}
    feed = {"x": samples(4, 3, 8, 8)}
    ours = bitfold.outputs(written, save_arrays(tmp_path / "x.npz", **feed))["logits"]
    assert sqnr_db(session.run(None, feed)[0], ours) > 100


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (("--scheme", "dynamic"), "--scheme static"),
        (("--act-bits", "16"), "--act-bits 8"),
        (("--act-bits", "4"), "--act-bits 8"),
        (("--affine",), "leave out --affine"),
        (("--group-size", "32"), "--granularity channel"),
    ],
)
def test_refuses_what_would_run_slowly(
    bitfold: Bitfold, tmp_path: Path, options: tuple[str, ...], remedy: str
) -> None:
    data = "--data", save_arrays(tmp_path / "data.npz", x=samples(64, 3, 8, 8))
    output = "-o", tmp_path / "quantized.onnx"
    assert remedy in bitfold.rejects(
        "quantize", classifier(tmp_path), *data, *TARGET, *options, *output
    )
