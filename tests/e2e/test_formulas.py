"""What ONNX's node tests leave out: long rows, old opsets, constants and other tools' operators."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from driver import Bitfold, onnxruntime_outputs
from graph_cases import Fed, Op, check_against_onnxruntime, op, weights
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from small_models import port

X = Fed((2, 6, 4, 5))
LARGE = Fed((3, 37, 19, 23))
WIDE = Fed((50, 70), low=-60, high=60)
TOKENS = Fed((2, 5, 6))
IDS = Fed((3, 9, 1), np.int32, -3, 12)
ONE_HOT = op("Cast", op("Equal", IDS, np.arange(8, dtype=np.int32)), to=TensorProto.FLOAT)
ROWS = Fed((9, 4))

CASES = [
    *(op(name, WIDE) for name in ["Abs", "Floor", "Ceil", "Round", "Softplus", "Elu", "Selu"]),
    *(op(name, op("Exp", WIDE)) for name in ["Log", "Reciprocal"]),
    op("Log", op("Floor", X)),
    op("Erf", LARGE),
    op("PRelu", LARGE, weights(37, 1, 1)),
    op("Sum", Fed((5,)), Fed((4, 1)), X),
    *(op(name, op("Round", LARGE), 1.0) for name in ["Equal", "Less", "GreaterOrEqual"]),
    op("Where", Fed((37, 1, 23), bool), LARGE, Fed((19, 1))),
    op("Where", Fed((3, 1, 19, 1), bool), 1.0, LARGE),
    op("Where", Fed((4, 5), bool), Fed((5,), np.int64), -1),
    op("ScatterND", X, [[0, 1], [0, 2], [1, -1]], Fed((3, 4, 5))),
    op("GatherND", X, [[1, 5, 3], [0, 0, 0], [0, 0, 1]]),
    op("Tile", X, [1, 2, 1, 3]),
    op("TopK", op("Round", WIDE), [9], outputs=2),
    op("InstanceNormalization", Fed((2, 3, 40, 33), low=2), weights(3), weights(3)),
    op("GroupNormalization", X, weights(6), weights(6), num_groups=3),
    op("LRN", X, size=3, alpha=0.3),
    op("DepthToSpace", Fed((2, 8, 3, 5)), blocksize=2, mode="CRD"),
    op("Einsum", TOKENS, weights(6, 3, 4), equation="btd,dhk->bhtk"),
    op("Einsum", weights(7, 4, 5), X, equation="ohw,...hw->...o"),
    op("Einsum", X, Fed((2, 3, 4, 5)), equation="bqhd,bkhd->bhqk"),
    op("Einsum", TOKENS, weights(6, 3), weights(3, 2), equation="btd,de,ef"),
    op("Tanh", op("Add", op("MatMul", ONE_HOT, weights(8, 5)), weights(1, 1, 5))),
    op("Mul", op("Gather", weights(8, 5), Fed((3, 4), np.int64, 0, 8)), weights(4, 1)),
    # Few outputs, which are made several pixels at a time.
    op("Conv", Fed((2, 1, 301)), weights(1, 1, 32), weights(1), strides=[2]),
    op("Relu", op("Conv", Fed((2, 3, 7, 48)), weights(2, 3, 3, 9), weights(2), pads=[1, 4, 1, 4])),
    op("Conv", Fed((1, 2, 5, 47)), weights(3, 2, 2, 11), pads=[0, 7, 1, 3]),
]
OLDER = [
    (9, op("TopK", ROWS, k=2, outputs=2)),
    (9, op("Hardmax", X, axis=2)),
    (9, op("Scatter", ROWS, [[1, 0, 8, 2]], Fed((1, 4)))),
    (13, op("ReduceL2", X, axes=[1, 3])),
    (13, op("ReduceLogSumExp", WIDE, axes=[1], keepdims=0)),
    (16, op("GridSample", X, Fed((2, 3, 3, 2), low=-1.2, high=1.2), mode="bilinear")),
    (17, op("DFT", Fed((2, 32, 3, 1)))),
    (18, op("GroupNormalization", X, weights(3), weights(3), num_groups=3)),
]
TABULAR = {
    "Scaler": {"offset": [1.0, 2, 3, 4], "scale": [0.5, 1, 2, 3]},
    "Normalizer": {"norm": "L2"},
    "Binarizer": {"threshold": 0.5},
    "Imputer": {"imputed_value_floats": [9.0, 8, 7, 6], "replaced_value_float": 1.0},
    "LinearRegressor": {"coefficients": weights(8), "intercepts": [1.0, 2], "targets": 2},
    "LinearClassifier": {
        "coefficients": weights(12),
        "intercepts": [0.1, 0.2, 0.3],
        "classlabels_ints": [7, 3, 5],
        "post_transform": "SOFTMAX",
    },
}


@pytest.mark.parametrize(
    ("opset", "case"), [(21, case) for case in CASES] + OLDER, ids=lambda x: getattr(x, "name", x)
)
def test_operator(bitfold: Bitfold, tmp_path: Path, opset: int, case: Op) -> None:
    check_against_onnxruntime(bitfold, tmp_path, case, opset)


@pytest.mark.parametrize("name", TABULAR)
def test_tabular_operator(bitfold: Bitfold, tmp_path: Path, name: str) -> None:
    outputs = 2 if name == "LinearClassifier" else 1
    case = Op(name, (op("Round", ROWS),), {"domain": "ai.onnx.ml", **TABULAR[name]}, outputs)
    check_against_onnxruntime(bitfold, tmp_path, case)


def save_network(folder: Path, dtype: type) -> np.ndarray:
    """Writes model.onnx, and its samples to x.npz and to the caller."""
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("Add", ["r", "x"], ["s"]),
        helper.make_node("Flatten", ["s"], ["f"]),
        helper.make_node("MatMul", ["f", "m"], ["y"]),
    ]
    random = np.random.default_rng(0)
    shapes = {"w": (4, 4, 3, 3), "b": (4,), "m": (384, 10)}
    constants = [
        numpy_helper.from_array(random.normal(0, 0.2, shape).astype(dtype), name)
        for name, shape in shapes.items()
    ]
    ports = [port("x", ["n", 4, 4, 24], dtype)], [port("y", ["n", 10], dtype)]
    graph = helper.make_graph(nodes, "network", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    x: np.ndarray = random.normal(size=(64, 4, 4, 24)).astype(dtype)
    np.savez(folder / "x.npz", x=x)
    return x


def sqnr(expected: np.ndarray, actual: np.ndarray) -> float:
    signal = expected.astype(float)
    return float(10 * np.log10(np.sum(signal**2) / (np.sum((signal - actual) ** 2) + 1e-20)))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_are_quantized_and_keep_their_ports(
    bitfold: Bitfold, tmp_path: Path, dtype: type
) -> None:
    x = save_network(tmp_path, np.float32)
    expected = onnxruntime_outputs(tmp_path / "model.onnx", {"x": x})["y"]
    x = save_network(tmp_path, dtype)
    quantized = tmp_path / "q.onnx"
    bitfold("quantize", tmp_path / "model.onnx", "--data", tmp_path / "x.npz", "-o", quantized)
    for results in [
        onnxruntime_outputs(quantized, {"x": x}),
        bitfold.outputs(quantized, tmp_path / "x.npz"),
    ]:
        assert results["y"].dtype == dtype
        assert sqnr(expected, results["y"]) > 25


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_onnxruntimes_integer_operators_run_on_the_integer_kernels(
    bitfold: Bitfold, tmp_path: Path, is_dynamic: bool
) -> None:
    x = save_network(tmp_path, np.float32)[:1]
    np.savez(tmp_path / "x.npz", x=x)
    paths = tmp_path / "model.onnx", tmp_path / "q.onnx"
    if is_dynamic:
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        feeds = iter([{"x": x}])
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        codes = quantization.QuantType.QUInt8
        form = quantization.QuantFormat.QOperator
        quantization.quantize_static(*paths, reader, form, activation_type=codes, weight_type=codes)
    expected = onnxruntime_outputs(paths[1], {"x": x})["y"]
    assert sqnr(expected, bitfold.outputs(paths[1], tmp_path / "x.npz")["y"]) > 45
    assert bitfold("inspect", paths[1]).stdout.count("gemm int8") == 2
