"""LSTM, GRU and RNN against ONNX Runtime, in float and quantized."""

import numpy as np
import onnx
import pytest
from driver import onnxruntime_outputs
from graph_cases import Fed, check_against_onnxruntime, op, weights
from networks import sqnr_db
from onnx import helper
from small_models import port, samples, save_arrays, save_model

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", {}),
        ("LSTM", {"clip": 0.7, "input_forget": 1}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Tanh"],
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("RNN", {"activations": ["Relu"]}),
    ],
)
def test_float_matches_onnxruntime(bitfold, tmp_path, kind, attributes, direction):
    ways, size, width = 1 + (direction == "bidirectional"), 5, GATES[kind] * 5
    lists = {key: value * ways for key, value in attributes.items() if isinstance(value, list)}
    states = [Fed((ways, 3, size), low=-1, high=1, fixed=True) for _ in range(1 + (kind == "LSTM"))]
    peepholes = [weights(ways, 3 * size)] if kind == "LSTM" and not attributes else []
    inputs = [Fed((6, 3, 7), low=-1, high=1), weights(ways, width, 7), weights(ways, width, size)]
    inputs += [weights(ways, 2 * width), np.array([6, 2, 4], np.int32), *states, *peepholes]
    settings = {"hidden_size": size, "direction": direction, **attributes, **lists}
    check_against_onnxruntime(
        bitfold, tmp_path, op(kind, *inputs, outputs=1 + len(states), **settings)
    )


def stacked(folder):
    """A bidirectional LSTM, and a GRU of which only the last state is read."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node(
            "LSTM", ["steps", "w", "r", "b"], ["both"], hidden_size=48, direction="bidirectional"
        ),
        helper.make_node("ReduceMean", ["both"], ["mean"], axes=[1], keepdims=0),
        helper.make_node("GRU", ["mean", "v", "s"], ["", "last"], hidden_size=64),
        helper.make_node("Transpose", ["last"], ["y"], perm=[1, 0, 2]),
    ]
    shapes = {
        "w": (2, 192, 32),
        "r": (2, 192, 48),
        "b": (2, 384),
        "v": (1, 192, 48),
        "s": (1, 192, 64),
    }
    values = {name: samples(*shape, seed=ord(name)) / 7 for name, shape in shapes.items()}
    return save_model(
        folder / "model.onnx", nodes, [port("x", ["n", 9, 32])], [port("y", ["n", 1, 64])], values
    )


@pytest.mark.parametrize(
    ("options", "integer", "shrinks", "least_db"),
    [
        ("", True, 3, 28),
        ("--scheme static --bits 4 --no-budget", True, 5, 9),
        ("--scheme kmeans --bits 3 --no-budget", True, 6, 5),
        ("--scheme weight-only --bits 5 --group-size 16 --affine --no-budget", False, 3.5, 17),
        ("--scheme fp16", False, 1.8, 55),
        ("--target onnxruntime", False, 3, 22),
    ],
)
def test_all_weights_are_quantized(bitfold, tmp_path, options, integer, shrinks, least_db):
    model, quantized = stacked(tmp_path), tmp_path / "q.onnx"
    data = save_arrays(tmp_path / "data.npz", x=samples(48, 9, 32))
    bitfold("quantize", model, "--data", data, "-o", quantized, *options.split())
    onnx.checker.check_model(quantized, full_check=True)
    assert model.stat().st_size > shrinks * quantized.stat().st_size
    kernels = [
        layer["kernel"] for layer in bitfold.json("bench", quantized, "--seconds", 0.01)["layers"]
    ]
    assert ["int8" in kernel for kernel in kernels if "recurrent" in kernel] == [integer] * 3

    x = samples(5, 9, 32, seed=2)
    test = save_arrays(tmp_path / "x.npz", x=x)
    ours = bitfold.outputs(quantized, test)["y"]
    assert sqnr_db(onnxruntime_outputs(model, {"x": x})["y"], ours) > least_db
    assert sqnr_db(onnxruntime_outputs(quantized, {"x": x})["y"], ours) > 33
    if integer:
        scalar = bitfold.outputs(quantized, test, env={"BITFOLD_ISA": "scalar"})["y"]
        np.testing.assert_array_equal(scalar, ours)
