"""--state and --const, against ONNX Runtime in a loop."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from driver import Bitfold
from onnx import helper
from small_models import port, save_model

FRAMES = np.random.default_rng(1).standard_normal((80, 16), np.float32)
FLAGS = ["--state", "next:0:state:0", "--const", "gain=0.5"]


@pytest.fixture
def model(tmp_path: Path) -> Path:
    """An integrator, which forgets no error."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["scaled"]),
        helper.make_node("MatMul", ["scaled", "w"], ["step"]),
        helper.make_node("MatMul", ["state:0", "turn"], ["turned"]),
        helper.make_node("Add", ["step", "turned"], ["next:0"]),
        helper.make_node("Tanh", ["next:0"], ["y"]),
    ]
    weights = {
        "w": random.standard_normal((16, 16), np.float32) / 16,
        "turn": np.linalg.qr(random.standard_normal((16, 16)))[0].astype(np.float32),
    }
    inputs = [port("state:0", ["batch", 16]), port("gain", []), port("x", ["batch", 16])]
    outputs = [port("y", ["batch", 16]), port("next:0", ["batch", 16])]
    return save_model(tmp_path / "stream.onnx", nodes, inputs, outputs, weights)


@pytest.fixture
def frames(tmp_path: Path) -> Path:
    np.save(tmp_path / "frames.npy", FRAMES)
    return tmp_path / "frames.npy"


def rolled(model: Path, state: np.ndarray, inputs: np.ndarray = FRAMES) -> np.ndarray:
    """The state after each frame."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    states = [state]
    for frame in inputs:
        feed = {"x": frame[None], "state:0": states[-1], "gain": np.array(0.5, np.float32)}
        wanted = {entry.name: feed[entry.name] for entry in session.get_inputs()}
        states += session.run(["next:0"], wanted)
    return np.stack(states[1:])


def decibels(expected: np.ndarray, actual: np.ndarray) -> float:
    return float(10 * np.log10(np.sum(expected**2) / np.sum((expected - actual) ** 2)))


@pytest.mark.parametrize("shape", [None, (1, 16), (80, 16), (80, 1, 16)])
def test_run_starts_from_the_first_entry_or_zeros(
    bitfold: Bitfold, model: Path, tmp_path: Path, shape: tuple[int, ...] | None
) -> None:
    given = np.random.default_rng(2).standard_normal(shape or 16) * (shape is not None)
    np.savez(tmp_path / "data.npz", x=FRAMES, **({"state:0": given} if shape else {}))
    result = bitfold.outputs(model, tmp_path / "data.npz", *FLAGS)
    first = given.reshape(-1, 16)[:1].astype(np.float32)
    np.testing.assert_allclose(result["next:0"], rolled(model, first), atol=1e-4)


def test_each_model_runs_on_its_own_states(
    bitfold: Bitfold, model: Path, frames: Path, tmp_path: Path
) -> None:
    output = tmp_path / "small.onnx"
    method = ["--scheme", "weight-only", "--bits", 6, "--no-budget"]
    quantized = bitfold.json("quantize", model, "--data", frames, "-o", output, *method, *FLAGS)
    assert [entry.name for entry in onnx.load(output).graph.input] == ["state:0", "x"]
    zeros = np.zeros((1, 16), np.float32)
    expected, actual = rolled(model, zeros), rolled(output, zeros)

    # The float model's input is fixed as the quantized one's was.
    line = ["eval", output, "--data", frames, "--against", model, *FLAGS[:2]]
    drift = bitfold.json(*line)["drift"]["outputs"][1]
    assert drift["early_sqnr_db"] == pytest.approx(decibels(expected[:20], actual[:20]), abs=0.1)
    assert drift["late_sqnr_db"] == pytest.approx(decibels(expected[60:], actual[60:]), abs=0.1)
    assert drift["drift_db"] > 3
    assert "Drift over 80 frames" in bitfold(*line).stdout

    # The last quarter was held out, and starts from the float model's state.
    held_out = rolled(output, expected[59], FRAMES[60:])
    late = quantized["drift"]["outputs"][1]["late_sqnr_db"]
    assert late == pytest.approx(decibels(expected[75:], held_out[15:]), abs=0.1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--state", "y"], "name an output and an input"),
        (["--state", "state:0:next:0"], "no output"),
        (["--state", "y:h"], "no input 'h', only 'state:0', 'gain', 'x'"),
        (["--state", "y:gain"], "input 'gain' is float32 []"),
        (["--state", "y:x", "--state", "next:0:x"], "twice"),
        (["--const", "gain"], "name and its value"),
        (["--const", "rate=1"], "no such input"),
        (["--const", "gain=loud"], "'loud' is not a number"),
        (["--const", "gain=1,2"], "one for each element"),
    ],
)
def test_bad_flags(
    bitfold: Bitfold, model: Path, frames: Path, flags: list[str], cause: str
) -> None:
    assert cause in bitfold.rejects("run", model, "--input", frames, *flags)
