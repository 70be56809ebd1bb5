"""The commands keep their contract: JSON keys, summaries and exit codes."""

import gzip
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from driver import Bitfold, onnxruntime_outputs
from numpy.testing import assert_allclose
from onnx import helper
from small_models import classifier, port, samples, save_arrays, save_model

Quantized = tuple[Path, dict[str, Any]]


@pytest.fixture(scope="module")
def quantized(bitfold: Bitfold, demo: Path, tmp_path_factory: pytest.TempPathFactory) -> Quantized:
    """The demo model, quantized with the defaults, and what the command said."""
    path, data = tmp_path_factory.mktemp("demo") / "int8.onnx", demo / "data"
    options = "--data", data, "--eval", data, "-o", path
    return path, bitfold.json("quantize", demo / "model.onnx", *options)


@pytest.fixture(scope="module")
def demo_test_set(demo: Path) -> tuple[np.ndarray, np.ndarray]:
    def elements(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((demo / f"data/t10k-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = elements("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return images, elements("labels-idx1", 8)


def test_quantize_reports_what_it_wrote(quantized: Quantized, demo: Path) -> None:
    path, result = quantized
    onnx.checker.check_model(path, full_check=True)
    assert result["bytes_before"] == (demo / "model.onnx").stat().st_size
    assert result["bytes_after"] == path.stat().st_size < result["bytes_before"] / 3
    assert (result["metric"], result["within_budget"]) == ("accuracy", True)
    assert result["before"] - result["after"] <= 0.5
    assert result["calibration_samples"] + result["search"]["samples"] == 256
    assert result["evaluation"]["samples"] == 2000
    assert [layer["weight_bits"] for layer in result["layers"]] == [8] * 6


def test_eval_agrees_with_onnx_runtime(
    bitfold: Bitfold, quantized: Quantized, demo: Path, demo_test_set: tuple[np.ndarray, np.ndarray]
) -> None:
    (path, promised), (images, labels) = quantized, demo_test_set
    result = bitfold.json("eval", path, "--data", demo / "data", "--against", demo / "model.onnx")
    assert (result["samples"], result["accuracy"]) == (2000, promised["after"])

    (exact,) = onnxruntime_outputs(demo / "model.onnx", {"input": images}).values()
    (rough,) = onnxruntime_outputs(path, {"input": images}).values()
    accuracy = [100 * np.mean(logits.argmax(1) == labels) for logits in (exact, rough)]
    assert result["accuracy"] + result["drop"] == pytest.approx(accuracy[0], abs=0.06)
    assert result["accuracy"] == pytest.approx(accuracy[1], abs=0.2)
    assert result["agreement"] == pytest.approx(
        100 * np.mean(exact.argmax(1) == rough.argmax(1)), abs=0.3
    )
    sqnr = 10 * np.log10(np.sum(exact**2) / np.sum((exact - rough) ** 2))
    assert result["min_sqnr_db"] == pytest.approx(sqnr, abs=0.5)


def test_a_model_against_itself_is_exact(bitfold: Bitfold, tmp_path: Path) -> None:
    model, data = classifier(tmp_path), save_arrays(tmp_path / "x.npz", x=samples(9, 3, 8, 8))
    result = bitfold.json("eval", model, "--data", data, "--against", model)
    assert (result["accuracy"], result["agreement"], result["min_sqnr_db"]) == (None, 100, 200)


def test_run_matches_onnx_runtime_and_shows_the_best_class(
    bitfold: Bitfold, tmp_path: Path
) -> None:
    x = samples(70, 3, 8, 8)
    model, data = classifier(tmp_path), save_arrays(tmp_path / "x.npz", x=x)
    expected = onnxruntime_outputs(model, {"x": x})["logits"]
    assert_allclose(bitfold.outputs(model, data)["logits"], expected, atol=1e-4)
    assert (
        f"sample 0:  class {expected[0].argmax()} " in bitfold("run", model, "--input", data).stdout
    )


def test_bench_times_the_model_and_each_layer(bitfold: Bitfold, quantized: Quantized) -> None:
    options = "--batch", 3, "--threads", 1, "--seconds", 0.02
    result = bitfold.json("bench", quantized[0], *options, env={"BITFOLD_ISA": "scalar"})
    assert (result["isa"], result["threads"]) == ("scalar", 1)
    assert result["inputs"][0]["shape"] == [3, 1, 28, 28]
    for key in ("median_ms", "load_ms", "peak_rss_bytes", "int8_peak_gmacs"):
        assert result[key] > 0
    multiplying = [layer for layer in result["layers"] if layer["macs"] > 0]
    assert sum(layer["macs"] for layer in multiplying) == result["macs"]
    assert all(layer["integer"] and layer["share_of_limit"] > 0 for layer in multiplying)
    assert {layer["limit"] for layer in multiplying} == {"compute"}
    first = result["layers"][0]  # It turns the floats into bytes.
    assert first["limit"] == "memory"
    assert first["bytes"] == pytest.approx(3 * 28 * 28 * (4 + 1), abs=8)
    assert bitfold.json("bench", quantized[0], *options, "--no-layers")["layers"] == []


def test_bench_times_a_given_sample(bitfold: Bitfold, tmp_path: Path) -> None:
    """Seeded values would be a shape that does not fit."""
    inputs = [port("x", [1, "length"]), port("rows", [], np.int64)]
    nodes = [
        helper.make_node("Mul", ["rows", "ones"], ["shape"]),
        helper.make_node("Reshape", ["x", "shape"], ["square"]),
        helper.make_node("ReduceSum", ["square"], ["y"]),
    ]
    constants = {"ones": np.ones(2, np.int64)}
    model = save_model(tmp_path / "m.onnx", nodes, inputs, [port("y", [1, 1])], constants)
    data = save_arrays(tmp_path / "x.npz", x=samples(1, 49), rows=np.array(7))
    result = bitfold.json("bench", model, "--input", data, "--seconds", 0.01)
    assert [each["shape"] for each in result["inputs"]] == [[1, 49], []]
    assert "its own sizes" in bitfold.rejects("bench", model, "--input", data, "--batch", 2)


def test_inspect_counts_weights_but_not_scales(bitfold: Bitfold, tmp_path: Path) -> None:
    model, int8 = classifier(tmp_path), tmp_path / "int8.onnx"
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    bitfold("quantize", model, "--data", data, "-o", int8, "--no-budget")
    for path, bits in ((model, 32), (int8, 8)):
        result = bitfold.json("inspect", path)
        assert (result["bytes"], result["parameters"]) == (path.stat().st_size, 269)
        assert (result["macs"], result["problems"]) == (8 * 27 * 64 + 5 * 8, [])
        weighted = [layer for layer in result["layers"] if layer["parameters"]]
        assert [(layer["name"], layer["weight_bits"]) for layer in weighted] == [
            ("conv", bits),
            ("linear", bits),
        ]
        assert all(layer["kernel"] and layer["integer"] == (bits == 8) for layer in weighted)


def test_inspect_describes_a_model_that_cannot_run(bitfold: Bitfold, tmp_path: Path) -> None:
    model = onnx.load(classifier(tmp_path))
    model.graph.node[1].op_type = "Mystery"
    onnx.save(model, tmp_path / "odd.onnx")
    result = bitfold.json("inspect", tmp_path / "odd.onnx")
    assert (result["parameters"], result["macs"]) == (269, None)
    assert result["problems"] == ["operator Mystery is not supported"]


def test_with_no_data_the_result_is_unverified(bitfold: Bitfold, tmp_path: Path) -> None:
    result = bitfold.json("quantize", classifier(tmp_path), "-o", tmp_path / "q.onnx")
    assert (result["scheme"], result["within_budget"]) == ("weight-only", None)
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)


def test_a_missed_budget_exits_3_and_writes_nothing(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    options = "--data", data, "--min-sqnr", 150, "--scheme", "static", "-o", tmp_path / "q.onnx"
    assert "dB" in bitfold.json("quantize", classifier(tmp_path), *options, code=3)["error"]
    assert not (tmp_path / "q.onnx").exists()


def test_samples_given_twice_are_not_verified_on_after_calibrating(
    bitfold: Bitfold, tmp_path: Path
) -> None:
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    options = "--data", data, "--eval", data, "--no-budget", "-o", tmp_path / "q.onnx"
    result = bitfold.json("quantize", classifier(tmp_path), *options)
    assert result["calibration_samples"] + result["evaluation"]["samples"] == 40


@pytest.mark.parametrize(
    ("verified", "counts", "remedy"),
    [
        (slice(0, 40), (30, 10), "held out"),
        (slice(35, 45), (35, 10), "5 were left out of the calibration"),
        (slice(0, 100), (40, 60), "40 were left out of the verification"),
    ],
)
def test_copied_samples_do_not_both_calibrate_and_verify(
    bitfold: Bitfold, tmp_path: Path, verified: slice, counts: tuple[int, int], remedy: str
) -> None:
    x = samples(100, 3, 8, 8)
    data = save_arrays(tmp_path / "data.npz", x=x[:40])
    copy = save_arrays(tmp_path / "copy.npz", x=x[verified][::-1])
    options = "--data", data, "--eval", copy, "--no-budget", "-o", tmp_path / "q.onnx"
    result = bitfold.json("quantize", classifier(tmp_path), *options)
    assert (result["calibration_samples"], result["evaluation"]["samples"]) == counts
    assert any(remedy in warning for warning in result["warnings"])


def test_external_data_is_counted_and_never_overwritten(bitfold: Bitfold, tmp_path: Path) -> None:
    model, weights = classifier(tmp_path), tmp_path / "weights.bin"
    onnx.save(
        onnx.load(model), model, save_as_external_data=True, location=weights.name, size_threshold=0
    )
    content = weights.read_bytes()
    data = save_arrays(tmp_path / "x.npz", x=samples(4, 3, 8, 8))
    assert "also an input" in bitfold.rejects("quantize", model, "-o", weights)
    assert "also an input" in bitfold.rejects("run", model, "--input", data, "-o", weights)
    assert weights.read_bytes() == content
    total = model.stat().st_size + len(content)
    assert bitfold.json("inspect", model)["bytes"] == total
    assert bitfold.json("quantize", model, "-o", tmp_path / "q.onnx")["bytes_before"] == total


def test_calibration_memory_does_not_grow_with_the_samples(
    bitfold: Bitfold, demo: Path, tmp_path: Path
) -> None:
    # A child's peak starts at its parent's, so a small process starts the command.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    quantize = bitfold.binary, "quantize", demo / "model.onnx", "--no-budget"

    def peak(count: int) -> int:
        data = save_arrays(tmp_path / "x.npz", x=samples(count, 1, 28, 28))
        options = "--data", data, "--calibration-samples", count, "-o", tmp_path / "q.onnx"
        command = sys.executable, "-Sc", launcher, *quantize, *options
        # AddressSanitizer would otherwise keep what is freed.
        env = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=0"}
        return int(subprocess.check_output(list(map(str, command)), env=env))

    assert peak(3000) < 1.2 * peak(300)


def test_calibration_takes_no_more_samples_than_asked(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    options = "--data", data, "--calibration-samples", 7, "--no-budget", "-o", tmp_path / "q.onnx"
    assert bitfold.json("quantize", classifier(tmp_path), *options)["calibration_samples"] == 7


def test_names_from_the_model_stay_harmless_text(bitfold: Bitfold, tmp_path: Path) -> None:
    model = classifier(tmp_path, conv_name='\x1b[2J"{}\nré??')
    model.write_bytes(model.read_bytes().replace(b"\xa9??", b"\xa9\xff\xc3"))
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    quantize = ["quantize", model, "--data", data, "--no-budget", "-o", tmp_path / "q.onnx"]
    for command in (["inspect", model], ["bench", model, "--seconds", 0], quantize):
        assert r'\x1b[2J"{}\x0aré\xff\xc3' in bitfold(*command).stdout
    names = [layer["name"] for layer in bitfold.json("inspect", model)["layers"]]
    assert '\x1b[2J"{}\nré\ufffd\ufffd' in names


def test_a_closed_pipe_is_no_failure(bitfold: Bitfold, tmp_path: Path) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        command = [bitfold.binary, "inspect", classifier(tmp_path)]
        result = subprocess.run(
            list(map(str, command)), stdout=closed, stderr=subprocess.PIPE, check=False
        )
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("command", ["quantize", "eval", "run", "bench", "inspect"])
def test_help_has_examples(bitfold: Bitfold, command: str) -> None:
    assert command in bitfold("--help").stdout
    assert f"Examples:\n  bitfold {command} " in bitfold(command, "--help").stdout


def test_version(bitfold: Bitfold) -> None:
    assert bitfold("--version").stdout.startswith("bitfold 0.")
