"""Each pinned scheme is standard ONNX, is really packed, and runs on the kernels meant for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from driver import Bitfold, onnxruntime_outputs
from networks import Net, Output, degenerate, detector, mobile, residual, sqnr_db, tokens
from small_models import port, samples, save_arrays, save_model


@dataclass(frozen=True)
class Scheme:
    options: str
    #: Stored for each weight, with its share of the scales of groups.
    bits: float
    integer: bool
    least_sqnr_db: float


SCHEMES = [
    Scheme("--scheme fp16", 16, False, 60),
    Scheme("--scheme dynamic", 8, True, 30),
    Scheme("--scheme dynamic --bits 4 --act-bits 6", 4, True, 12),
    Scheme("--scheme weight-only --bits 8 --affine", 8, False, 35),
    Scheme("--scheme weight-only --bits 5 --granularity tensor --affine", 5, False, 17),
    Scheme("--scheme weight-only --bits 4 --group-size 16 --affine", 5, False, 14),
    Scheme("--scheme weight-only --bits 2", 2, False, 3),
    Scheme("--scheme static --affine", 8, True, 28),
    Scheme("--scheme static --bits 7 --act-bits 7", 7, True, 22),
    Scheme("--scheme static --bits 6 --act-bits 16", 6, True, 22),
    Scheme("--scheme static --bits 4 --act-bits 4", 4, True, 6),
    Scheme("--scheme static --bits 4 --group-size 20", 4.5, True, 12),
    Scheme("--scheme static --bits 3 --group-size 16 --affine", 4, True, 8),
    Scheme("--scheme static --bits 8 --group-size 32", 8.3, False, 28),
    Scheme("--scheme kmeans --bits 8", 8, True, 28),
    Scheme("--scheme kmeans --bits 8 --act-bits 32", 8, False, 35),
    Scheme("--scheme kmeans --bits 6", 6, True, 22),
    Scheme("--scheme kmeans --bits 4", 4, True, 14),
    Scheme("--scheme kmeans --bits 4 --granularity tensor --rounding nearest", 4, True, 10),
    Scheme("--scheme kmeans --bits 3 --group-size 16", 3.5, True, 8),
    Scheme("--scheme kmeans --bits 3 --group-size 16 --act-bits 32", 3.5, False, 8),
    Scheme("--scheme kmeans --bits 2 --act-bits 32", 2, False, 4),
    Scheme("--scheme kmeans --bits 1", 1, True, 0),
]

each_scheme = pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.options)


def wide(net: Net) -> Output:
    """Conv, Gemm and MatMul, with weights enough to outweigh the rest of the file."""
    image = net.op("Relu", net.conv(net.op("Relu", net.conv("x", 4, 64)), 64, 96))
    image = net.op("MaxPool", image, kernel_shape=[4, 4], strides=[4, 4])
    hidden = net.op("Gemm", net.op("Flatten", image), net.filters(128, 384), transB=1)
    rows = net.op("Reshape", net.op("Relu", hidden), np.array([0, 2, 64]))
    return net.op("MatMul", rows, net.filters(40, 64).T), [2, 40]


@dataclass(frozen=True)
class Quantized:
    path: Path
    evidence: dict[str, Any]
    sqnr_db: float


def quantize_and_compare(
    bitfold: Bitfold,
    model: Path,
    calibration: np.ndarray | None,
    x: np.ndarray,
    options: str,
) -> Quantized:
    """Check the file against ONNX's checker and ONNX Runtime, and measure it against the model."""
    written = model.with_name("quantized.onnx")
    held_out = save_arrays(model.with_name("held_out.npz"), x=x)
    arguments = [model, "--eval", held_out, "-o", written, "--no-budget", *options.split()]
    if calibration is not None:
        arguments += ["--data", save_arrays(model.with_name("calibration.npz"), x=calibration)]
    evidence = bitfold.json("quantize", *arguments)

    onnx.checker.check_model(written, full_check=True)
    (ours,) = bitfold.outputs(written, held_out).values()
    (as_written,) = onnxruntime_outputs(written, {"x": x}).values()
    (exact,) = onnxruntime_outputs(model, {"x": x}).values()
    (rewritten,) = onnxruntime.InferenceSession(written).run(None, {"x": x})
    # Float arithmetic may round a value that lies between two codes the other way.
    measured = sqnr_db(ours, exact)
    assert sqnr_db(as_written, ours) > min(measured + 10, 50)
    # Its default rewrites compute in integers, with sums that saturate on CPUs without VNNI.
    assert rewritten.shape == ours.shape
    if "vnni" in bitfold.json("bench", written, "--seconds", 0.01)["isa"]:
        assert sqnr_db(rewritten, ours) > min(measured + 5, 35)
    return Quantized(written, evidence, measured)


def quantize_network(
    bitfold: Bitfold,
    folder: Path,
    network: Callable[[Net], Output],
    options: str,
    calibrate: bool = True,
) -> Quantized:
    net = Net()
    output, shape = network(net)
    ports = [port("x", ["batch", 4, 8, 8])], [port(output, ["batch", *shape])]
    model = save_model(folder / "float.onnx", net.nodes, *ports, net.weights)
    calibration = samples(64, 4, 8, 8) if calibrate else None
    return quantize_and_compare(bitfold, model, calibration, samples(16, 4, 8, 8, seed=2), options)


def layer_kernels(bitfold: Bitfold, model: Path) -> list[str]:
    return [layer["kernel"] for layer in bitfold.json("inspect", model)["layers"] if layer["macs"]]


@each_scheme
def test_scheme_is_packed_and_runs_on_its_kernels(
    bitfold: Bitfold, tmp_path: Path, scheme: Scheme
) -> None:
    result = quantize_network(bitfold, tmp_path, wide, scheme.options)

    assert result.sqnr_db > scheme.least_sqnr_db
    weights = 64 * 4 * 9 + 96 * 64 * 9 + 128 * 384 + 40 * 64
    overhead = result.path.stat().st_size - weights * scheme.bits / 8
    assert 0 < overhead < 9000
    # The first layer has too few inputs for groups.
    kernels = layer_kernels(bitfold, result.path)[1:]
    assert ["int" in kernel for kernel in kernels] == [scheme.integer] * 3, kernels


@pytest.mark.parametrize("network", [residual, mobile, detector, tokens, degenerate])
@pytest.mark.parametrize(
    "scheme",
    [scheme for scheme in SCHEMES if scheme.bits in (2, 4, 6, 8)],
    ids=lambda scheme: scheme.options,
)
def test_scheme_suits_each_kind_of_network(
    bitfold: Bitfold, tmp_path: Path, network: Callable[[Net], Output], scheme: Scheme
) -> None:
    result = quantize_network(bitfold, tmp_path, network, scheme.options)
    assert result.sqnr_db > scheme.least_sqnr_db


@pytest.mark.parametrize("options", ["--scheme kmeans --bits 5", "--scheme dynamic", "--bits 5"])
def test_scheme_needs_no_calibration(bitfold: Bitfold, tmp_path: Path, options: str) -> None:
    result = quantize_network(bitfold, tmp_path, wide, options, calibrate=False)
    assert result.sqnr_db > 17
    integer = ["int" in kernel for kernel in layer_kernels(bitfold, result.path)]
    assert integer == ["dynamic" in options] * 4


@each_scheme
def test_tied_embedding_is_packed_and_stored_once(
    bitfold: Bitfold, tmp_path: Path, scheme: Scheme
) -> None:
    net = Net()
    table = net.constant(net.filters(500, 160))
    hidden = net.op("Tanh", net.op("Gather", table, "x"))
    output = net.op("Gemm", hidden, table, transB=1)
    ports = [port("x", ["batch"], np.int64)], [port(output, ["batch", 500])]
    model = save_model(tmp_path / "float.onnx", net.nodes, *ports, net.weights)
    indices = np.arange(500)

    result = quantize_and_compare(bitfold, model, indices[::2], indices[1::2], scheme.options)

    assert result.sqnr_db > scheme.least_sqnr_db
    assert result.path.stat().st_size < 500 * 160 * scheme.bits / 8 + 12000


def test_weights_alone_are_equalized(bitfold: Bitfold, tmp_path: Path) -> None:
    def uneven(net: Net) -> Output:
        gains = np.logspace(-2, 2, 12).reshape(12, 1, 1)
        hidden = net.op("Relu", net.op("Conv", "x", net.filters(12, 4, 3, 3) * gains[:, None]))
        return net.op("Conv", hidden, net.filters(3, 12, 1, 1) / gains), [3, 6, 6]

    assert quantize_network(bitfold, tmp_path, uneven, "--scheme weight-only").sqnr_db > 35


@pytest.mark.parametrize("gain", [1e6, 1e-9])
def test_fp16_keeps_weights_that_it_cannot_hold(
    bitfold: Bitfold, tmp_path: Path, gain: float
) -> None:
    def extreme(net: Net) -> Output:
        hidden = net.op("Relu", net.op("Conv", "x", net.filters(6, 4, 1, 1) * gain))
        return net.op("Conv", hidden, net.filters(3, 6, 1, 1)), [3, 8, 8]

    result = quantize_network(bitfold, tmp_path, extreme, "--scheme fp16")
    assert result.sqnr_db > 60
    assert [layer["weight_bits"] for layer in result.evidence["layers"]] == [32, 16]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--scheme static --bits 1", "--scheme kmeans"),
        ("--bits 9", "1 to 8"),
        ("--scheme fp16 --bits 4", "no grid"),
        ("--scheme kmeans --affine", "zero point"),
        ("--scheme dynamic --act-bits 16", "4 to 8"),
        ("--scheme weight-only --act-bits 8", "only 32"),
        ("--scheme kmeans --act-bits 8", "give --data"),
        ("--granularity tensor --group-size 8", "--granularity group"),
        ("--rounding awq", "give --data"),
        ("--report page.html", "not in this version"),
    ],
)
def test_options_that_cannot_hold_are_refused(
    bitfold: Bitfold, demo: Path, tmp_path: Path, options: str, complaint: str
) -> None:
    output = tmp_path / "quantized.onnx"
    message = bitfold.rejects("quantize", demo / "model.onnx", "-o", output, *options.split())
    assert complaint in message
