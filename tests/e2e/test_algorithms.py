"""Winograd's convolution and paired products: chosen within the budget, and the same everywhere."""

import numpy as np
import onnx
import pytest
from driver import onnxruntime_outputs
from networks import Net, sqnr_db
from small_models import port, samples, save_arrays, save_model


def plain(net, x, channels):
    return net.conv(net.op("Relu", net.conv(x, channels, 72)), 72, 100), 100


def pooled(net, x, channels):
    features = net.op("Relu", net.conv(x, channels, 80))
    return net.conv(net.op("MaxPool", features, kernel_shape=[2, 2], strides=[2, 2]), 80, 8, 1), 8


def residual(net, x, channels):
    branch = net.conv(net.op("HardSwish", net.conv(x, channels, 64)), 64, channels)
    return net.conv(net.op("Relu", net.op("Add", branch, x)), channels, 8, 1), 8


def unpadded(net, x, channels):
    return net.op("Conv", x, net.filters(130, channels, 3, 3), pads=[0, 2, 0, 1]), 130


def quantized(bitfold, folder, block, channels, *options):
    """The float file, the quantized one and its layers. The image's size is open."""
    net = Net()
    output, width = block(net, "x", channels)
    ports = [port("x", ["n", channels, "h", "w"])], [port(output, ["n", width, "y", "z"])]
    model = save_model(folder / "model.onnx", net.nodes, *ports, net.weights)
    data = save_arrays(folder / "data.npz", x=samples(12, channels, 16, 16))
    result = bitfold.json("quantize", model, "--data", data, "-o", folder / "q.onnx", *options)
    return model, folder / "q.onnx", result["layers"]


def same_everywhere(bitfold, model, x):
    """The output, which no kernel set, thread count or batch size changes."""
    data = save_arrays(model.parent / "x.npz", x=x)
    [first] = bitfold.outputs(model, data, "--threads", 3).values()
    [scalar] = bitfold.outputs(model, data, "--threads", 1, env={"BITFOLD_ISA": "scalar"}).values()
    [single] = bitfold.outputs(model, save_arrays(data, x=x[-1:]), "--threads", 2).values()
    np.testing.assert_array_equal(scalar, first)
    np.testing.assert_array_equal(single, first[-1:])
    return first


@pytest.mark.parametrize(
    ("block", "channels"), [(plain, 67), (pooled, 64), (residual, 96), (unpadded, 128)]
)
def test_winograd_follows_the_float_model_on_other_sizes(bitfold, tmp_path, block, channels):
    model, fast, _ = quantized(bitfold, tmp_path, block, channels, "--min-sqnr", 14)
    steps = bitfold.json("inspect", fast, "--shape", f"x=1,{channels},9,9")["layers"]
    kernels = " ".join(str(step["kernel"]) for step in steps)
    assert "winograd int8 F(4,3)" in kernels
    assert ("F(4,3), max pool" in kernels) == (block is pooled)
    for shape in [(3, channels, 13, 7), (1, channels, 4, 22)]:
        x = samples(*shape, seed=2)
        [expected] = onnxruntime_outputs(model, {"x": x}).values()
        assert sqnr_db(same_everywhere(bitfold, fast, x), expected) > 17
        assert sqnr_db(*onnxruntime_outputs(fast, {"x": x}).values(), expected) > 25


@pytest.mark.parametrize(
    ("options", "algorithm"),
    [
        ("--min-sqnr 14", "Winograd F(4,3)"),
        ("--min-sqnr 27 --bits 8", "Winograd F(2,3)"),
        ("--min-sqnr 32 --bits 8", "direct"),
        ("--min-sqnr 14 --algorithm direct", "paired"),
        ("--min-sqnr 14 --algorithm direct --act-bits 8", "direct"),
        ("--min-sqnr 14 --scheme static", "direct"),
    ],
)
def test_the_budget_and_the_options_choose_the_algorithm(bitfold, tmp_path, options, algorithm):
    model, fast, [layer] = quantized(bitfold, tmp_path, unpadded, 128, *options.split())
    assert layer["algorithm"] == algorithm
    x = samples(2, 128, 11, 10, seed=2)
    [expected] = onnxruntime_outputs(model, {"x": x}).values()
    assert sqnr_db(same_everywhere(bitfold, fast, x), expected) > float(options.split()[1])


@pytest.mark.parametrize("scheme", ["static", "dynamic"])
@pytest.mark.parametrize(("block", "channels"), [(plain, 24), (residual, 136), (unpadded, 56)])
def test_paired_products_are_exact(bitfold, tmp_path, block, channels, scheme):
    options = ["--scheme", scheme, "--bits", 7, "--act-bits", 7, "--no-budget"]
    _, narrow, _ = quantized(bitfold, tmp_path, block, channels, *options)
    x = samples(2, channels, 7, 9, seed=2) * 3
    assert (
        sqnr_db(
            same_everywhere(bitfold, narrow, x), *onnxruntime_outputs(narrow, {"x": x}).values()
        )
        > 35
    )


def test_damaged_ranges_are_refused(bitfold, tmp_path):
    _, fast, _ = quantized(bitfold, tmp_path, unpadded, 128, "--min-sqnr", 14)
    model = onnx.load(fast)
    [entry] = (one for one in model.metadata_props if one.key.startswith("bitfold.winograd."))
    entry.value = entry.value.rsplit(" ", 2)[0]
    onnx.save(model, fast)
    assert "damaged" in bitfold.rejects("run", fast, "--input", tmp_path / "data.npz")


def test_a_layer_that_waits_for_memory_gets_four_bits(bitfold, tmp_path):
    net = Net()
    output = net.op("Gemm", "x", net.filters(1024, 1024), transB=1)
    model = save_model(
        tmp_path / "model.onnx",
        net.nodes,
        [port("x", ["n", 1024])],
        [port(output, ["n", 1024])],
        net.weights,
    )
    data, fast = save_arrays(tmp_path / "data.npz", x=samples(24, 1024)), tmp_path / "q.onnx"
    command = ["quantize", model, "--data", data, "--rounding", "nearest", "-o", fast]
    assert bitfold.json(*command, "--min-sqnr", 12, "--batch", 32)["layers"][0]["weight_bits"] == 8
    assert bitfold.json(*command, "--min-sqnr", 12)["layers"][0]["weight_bits"] == 4
    for rows in [1, 7]:
        x = samples(rows, 1024, seed=2)
        assert (
            sqnr_db(same_everywhere(bitfold, fast, x), onnxruntime_outputs(model, {"x": x})[output])
            > 12
        )


def test_winograd_expects_the_edge_anywhere_in_a_tile(bitfold, tmp_path):
    def smooth(count, size):
        return (
            np.abs(samples(count, 64, 1, 1, seed=size))
            + 0.5
            + 0.15 * samples(count, 64, size, size)
        )

    net = Net()
    output = net.conv("x", 64, 64)
    ports = [port("x", ["n", 64, "h", "w"])], [port(output, ["n", 64, "h", "w"])]
    model, fast = (
        save_model(tmp_path / "model.onnx", net.nodes, *ports, net.weights),
        tmp_path / "q.onnx",
    )
    data = save_arrays(tmp_path / "data.npz", x=smooth(24, 16))
    result = bitfold.json("quantize", model, "--data", data, "-o", fast)
    assert result["layers"][0]["algorithm"] == "Winograd F(4,3)"
    for size in [5, 13, 14, 15]:
        x = smooth(4, size)
        ours = bitfold.outputs(fast, save_arrays(data, x=x))[output]
        assert sqnr_db(ours, onnxruntime_outputs(model, {"x": x})[output]) > result["after"] - 3
