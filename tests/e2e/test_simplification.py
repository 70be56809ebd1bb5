"""Graphs that Bitfold rewrites, against ONNX Runtime on the graph as it is written."""

from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from graph_cases import Fed, Op, check_against_onnxruntime, op, weights

X = Fed((2, 4, 6, 6))
ROWS = Fed((3, 7), fixed=True)
SHARED = weights(4, 4, 1, 1)
TIED = weights(7, 7)
BATCH = op("Unsqueeze", op("Gather", op("Shape", X), 0), [0])
RELU6 = op("Clip", op("Add", X, 3.0), 0.0, 6.0)
# The batch might be 1, so the rank of this is not known until the model runs.
UNRANKED = op("Squeeze", X)


def conv(x: object, **attributes: object) -> Op:
    return op("Conv", x, weights(4, 4, 3, 3), weights(4), outputs=1, **attributes)


def batch_norm(x: object, channels: int = 4) -> Op:
    scale, bias, mean = (weights(channels) for _ in range(3))
    return op("BatchNormalization", x, scale, bias, mean, weights(channels, low=0), epsilon=0.01)


REWRITES = {
    "batch norm after conv": batch_norm(conv(X)),
    "batch norm after grouped conv": batch_norm(op("Conv", X, weights(4, 1, 3, 3), group=4)),
    "batch norm after gemm": batch_norm(op("Gemm", ROWS, weights(7, 5)), 5),
    "batch norm alone": batch_norm(X),
    "batch norm of unknown rank": batch_norm(UNRANKED),
    "batch norm with fed parameters": op(
        "BatchNormalization", X, Fed((4,)), Fed((4,)), Fed((4,)), Fed((4,), low=1)
    ),
    "affine after conv": op("Mul", op("Add", conv(X), weights(4, 1, 1)), weights(1, 4, 1, 1)),
    "affine along the width": op("Mul", conv(X), weights(4)),
    "shared weights": op("Add", batch_norm(op("Conv", X, SHARED)), op("Conv", X, SHARED)),
    "pad before conv": conv(op("Pad", X, [0, 0, 1, 0, 0, 0, 2, 4]), pads=[0, 1, 1, 0]),
    "pad with ones before conv": conv(op("Pad", X, [1, 2], 1.0, [2])),
    "tied weights": op("MatMul", op("Mul", op("MatMul", ROWS, TIED), weights(7)), TIED),
    "conv of constants": op("Add", X, conv(weights(1, 4, 3, 3))),
    "pad before valid conv": conv(op("Pad", X, [1, 2], None, [2]), auto_pad="VALID"),
    "pad before same conv": conv(op("Pad", X, [1, 2], None, [2]), auto_pad="SAME_UPPER"),
    "transposed gemm": op(
        "Gemm", ROWS, weights(3, 5), weights(1, 5), transA=1, alpha=2.0, beta=0.5
    ),
    "scalar bias": op("Gemm", ROWS, weights(5, 7), 2.0, transB=1),
    "bias with equal rows": op("Gemm", ROWS, weights(7, 5), np.tile(weights(5), (3, 1))),
    "bias per row": op("Mul", op("Gemm", ROWS, weights(7, 3), weights(3, 1)), weights(3)),
    "fed bias": op("Gemm", ROWS, weights(7, 5), Fed((5,)), beta=3.0),
    "ignored bias": op("Gemm", ROWS, weights(7, 5), weights(1, 5), beta=0.0),
    "matmul and add": op("Add", op("MatMul", ROWS, weights(7, 5)), weights(5)),
    "spatial mean": op("ReduceMean", X, [-1, -2], keepdims=0),
    "mean over time": op("ReduceMean", Fed((2, 4, 9)), [2], keepdims=0),
    "mean of a volume": op("ReduceMean", Fed((2, 3, 4, 5, 6)), [2, 3, 4]),
    "one window": op("AveragePool", X, kernel_shape=[6, 6], strides=[2, 2]),
    "unit window": op("AveragePool", X, kernel_shape=[1, 1]),
    "view": op("Reshape", X, op("Concat", BATCH, [-1], axis=0)),
    "view with the batch last": op("Reshape", X, op("Concat", [6, -1], BATCH, axis=0)),
    "hard-swish": op("Div", op("Mul", X, RELU6), 6.0),
    "nearly hard-swish": op("Div", op("Mul", X, RELU6), 5.0),
    "dropout": op("Dropout", X, 0.5, False, outputs=2),
    "constants": op("Add", X, op("Sqrt", op("Constant", value_floats=[1.0, 2, 3, 4, 5, 6]))),
}

OLD_FORMS = [
    (7, op("Dropout", batch_norm(conv(X)), ratio=0.3)),
    (9, op("Slice", X, starts=[1, -4], ends=[3, 1000], axes=[1, 3])),
    (9, op("Slice", X, starts=[1], ends=[2])),
    (10, op("Pad", X, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5)),
    (10, op("Clip", X, min=-1.0, max=2.0)),
    (10, op("Clip", X, max=2.0)),
    (11, op("Squeeze", op("Unsqueeze", X, axes=[0, -1]), axes=[0])),
    (11, op("Split", X, axis=1, split=[1, 3], outputs=2)),
    (11, op("ReduceSum", X, axes=[1])),
    (11, op("Softmax", X)),
    (11, op("Softmax", X, axis=3)),
    (11, op("Softmax", UNRANKED, axis=2)),
    (12, op("LogSoftmax", X, axis=-2)),
    (13, op("Split", X, axis=2, outputs=3)),
    *((17, op(name, X, axes=[1, -1])) for name in ["ReduceMean", "ReduceMin", "ReduceMax"]),
    (24, op("Cast", op("Pad", X, [1, 1], None, [1]), to=6)),
]


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite(bitfold: Bitfold, tmp_path: Path, name: str) -> None:
    check_against_onnxruntime(bitfold, tmp_path, REWRITES[name])


@pytest.mark.parametrize(("opset", "case"), OLD_FORMS, ids=lambda v: getattr(v, "name", v))
def test_other_opset(bitfold: Bitfold, tmp_path: Path, opset: int, case: Op) -> None:
    check_against_onnxruntime(bitfold, tmp_path, case, opset)
