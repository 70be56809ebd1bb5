"""The budget search, as a user meets it."""

from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold, onnxruntime_outputs
from networks import Net
from onnx import helper
from small_models import port, samples, save_arrays, save_model


@pytest.fixture
def fragile(tmp_path: Path) -> list[object]:
    """A command for three layers, of which the second reads a small signal on a large offset."""
    weights = {
        "w1": samples(16, 16, seed=2) / 4,
        "b1": np.full(16, 300, np.float32),
        "w2": np.eye(16, dtype=np.float32),
        "b2": np.full(16, -300, np.float32),
        "w3": samples(16, 16, seed=3) / 4,
    }
    nodes = [
        helper.make_node("Gemm", ["x", "w1", "b1"], ["a"], "first"),
        helper.make_node("Gemm", ["a", "w2", "b2"], ["b"], "second"),
        helper.make_node("Relu", ["b"], ["r"]),
        helper.make_node("Gemm", ["r", "w3"], ["y"], "third"),
    ]
    ports = [port("x", ["batch", 16])], [port("y", ["batch", 16])]
    model = save_model(tmp_path / "model.onnx", nodes, *ports, weights)
    data = save_arrays(tmp_path / "x.npz", x=samples(400, 16))
    return ["quantize", model, "--data", data, "-o", tmp_path / "q.onnx"]


def test_raises_one_layer_and_says_why(
    bitfold: Bitfold, fragile: list[object], tmp_path: Path
) -> None:
    result = bitfold.json(*fragile)
    assert [layer["activation_bits"] > 8 for layer in result["layers"]] == [False, True, False]
    assert [layer["reason"] is not None for layer in result["layers"]] == [False, True, False]
    assert result["layers"][1]["reason"] in bitfold(*fragile).stdout

    feed = {"x": samples(100, 16, seed=9)}
    exact, got = (onnxruntime_outputs(tmp_path / n, feed)["y"] for n in ("model.onnx", "q.onnx"))
    assert np.sum(exact**2) > 100 * np.sum((exact - got) ** 2)


def test_a_pinned_scheme_fails_with_a_remedy_that_works(
    bitfold: Bitfold, fragile: list[object], tmp_path: Path
) -> None:
    message = bitfold.json(*fragile, "--scheme", "static", code=3)["error"]
    assert not (tmp_path / "q.onnx").exists()
    remedy = message.split(" meets the budget")[0].split(". ")[-1]
    assert bitfold.json(*fragile, *remedy.split())["within_budget"]


def test_no_budget_is_plain_int8(bitfold: Bitfold, fragile: list[object]) -> None:
    result = bitfold.json(*fragile, "--no-budget")
    assert (result["scheme"], result["search"], result["within_budget"]) == ("static", None, False)


def test_size_shrinks_a_trained_classifier(bitfold: Bitfold, demo: Path, tmp_path: Path) -> None:
    data = demo / "data"
    command = "quantize", demo / "model.onnx", "--data", data, "--eval", data, "--max-drop", 1
    options = "--calibration-samples", 128, "-o", tmp_path / "q.onnx"
    result = bitfold.json(*command, *options, "--goal", "size")
    assert result["before"] - result["after"] <= 1
    assert result["bytes_after"] < result["bytes_before"] / 6
    assert len({layer["weight_bits"] for layer in result["layers"]}) > 1


def test_size_without_data_says_what_it_needs(bitfold: Bitfold, demo: Path, tmp_path: Path) -> None:
    options = "--goal", "size", "-o", tmp_path / "q.onnx"
    result = bitfold.json("quantize", demo / "model.onnx", *options)
    assert result["scheme"] == "weight-only"
    assert any("--goal size needs --data" in warning for warning in result["warnings"])


def test_a_detector_is_judged_before_it_selects_its_boxes(bitfold, tmp_path):
    net = Net()
    features = net.op("Relu", net.conv("x", 4, 16))
    scores = net.op("Reshape", net.op("Sigmoid", net.conv(features, 16, 1)), np.array([1, 1, 64]))
    corners = net.op("Reshape", net.conv(features, 16, 4), np.array([1, 4, 64]))
    boxes = net.op("Transpose", corners, perm=[0, 2, 1])
    limits = np.array([64]), np.array([0.3]), np.array([0.5])
    kept = net.op(
        "Gather", net.op("NonMaxSuppression", boxes, scores, *limits), np.array(2), axis=1
    )
    found = net.op("Gather", boxes, kept, axis=1)
    ports = [port("x", [1, 4, 8, 8])], [port(found, [1, "found", 4])]
    model = save_model(tmp_path / "detector.onnx", net.nodes, *ports, net.weights)
    data, quantized = (
        save_arrays(tmp_path / "data.npz", x=samples(64, 4, 8, 8)),
        tmp_path / "q.onnx",
    )

    result = bitfold.json("quantize", model, "--data", data, "-o", quantized)
    assert {layer["scheme"] for layer in result["layers"]} == {"static"}
    assert any("selects from" in warning for warning in result["warnings"])
    assert (
        25 < bitfold.json("eval", quantized, "--data", data, "--against", model)["min_sqnr_db"] < 60
    )
    assert onnxruntime_outputs(quantized, {"x": samples(1, 4, 8, 8)})[found].shape[2] == 4
