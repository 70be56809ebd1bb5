"""Each operator against ONNX Runtime. The large shapes are there to be cut into several tasks."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from graph_cases import Fed, Op, check_against_onnxruntime, op, weights
from onnx import TensorProto, numpy_helper

X = Fed((2, 3, 4, 5))
LARGE = Fed((3, 37, 19, 23))
INTS = Fed((2, 3, 4, 5), np.int32, -50, 50)
POSITIVE = Fed((2, 3, 4, 5), low=0.5)
EMPTY = op("Slice", X, [0], [0], [1])
END = 2**63 - 1
BY_SIZE = [np.uint8, np.float16, np.float32, np.int64]
BROADCASTS = [(), (1,), (23,), (37, 1, 1), (3, 1, 19, 1), (3, 37, 19, 23), (2, 1, 1, 1, 1)]
REDUCED = [[0], [1], [3], [-1, -2], [1, 2], [0, 2], [1, 3], [0, 1, 2, 3]]

ELEMENTWISE = [
    *(
        op(name, *pair)
        for name in ["Add", "Sub", "Mul", "Div", "Min", "Max"]
        for pair in [(LARGE, Fed((37, 1, 1), low=1)), (Fed((3, 1, 5)), Fed((4, 1), low=1))]
    ),
    *(op("Sub", LARGE, Fed(shape)) for shape in BROADCASTS),
    *(op("Div", weights(*shape), Fed(LARGE.shape, low=1)) for shape in BROADCASTS),
    *(
        op(name, Fed((3, 4), dtype, -50, 50), Fed((4,), dtype, 1, 9))
        for name in ["Add", "Sub", "Mul", "Div", "Min", "Max"]
        for dtype in [np.int32, np.int64, np.float64]
    ),
    op("Max", X),
    op("Min", Fed((5,)), Fed((4, 1)), X, 0.5),
    *(op("Pow", POSITIVE, exponent) for exponent in [0.5, 2.0, 3.0, -1.5, 2, weights(5)]),
    op("Pow", 2.0, LARGE),
    op("Pow", INTS, 3),
    *(
        op(name, LARGE)
        for name in [
            "Relu",
            "LeakyRelu",
            "Sigmoid",
            "Tanh",
            "HardSigmoid",
            "HardSwish",
            "Exp",
            "Neg",
        ]
    ),
    op("Sqrt", POSITIVE),
    op("LeakyRelu", X, alpha=1.5),
    op("HardSigmoid", X, alpha=0.3, beta=0.4),
    *(op("Clip", X, *bounds) for bounds in [(), (0.0, 2.0), (None, 1.0), (1.0,), (2.0, -1.0)]),
    op("Clip", X, Fed((), high=-1), Fed((), low=1)),
    op("Clip", INTS, np.int32(-7), np.int32(9)),
    op("Relu", INTS),
    op("Neg", INTS),
    *(op("Cast", LARGE, to=to) for to in [TensorProto.FLOAT16, TensorProto.INT8, TensorProto.BOOL]),
    op("Cast", INTS, to=TensorProto.DOUBLE),
    op("Cast", Fed((2, 9), bool), to=TensorProto.FLOAT),
]

SHAPES = [
    op("Identity", X),
    *(op("Reshape", X, shape) for shape in [[-1], [0, -1], [4, 0, -1, 2], [2, 3, 4, 5]]),
    op("Reshape", EMPTY, [0, 7], allowzero=1),
    *(op("Flatten", X, axis=axis) for axis in [0, 1, -1, 4]),
    op("Squeeze", Fed((1, 3, 1, 5))),
    op("Squeeze", Fed((1, 3, 1, 5)), [-2]),
    op("Unsqueeze", X, [-1, 0, 3]),
    op("Shape", X),
    op("Shape", X, start=-3, end=9),
    op("ConstantOfShape", op("Shape", LARGE), value=numpy_helper.from_array(np.array([258]))),
    op("ConstantOfShape", op("Shape", X)),
    op("Expand", Fed((3, 1, 5)), [2, 1, 4, 1]),
    op("Expand", Fed((37, 1, 1), np.int64), op("Shape", LARGE)),
]

MOVEMENT = [
    *(op("Concat", LARGE, op("Neg", LARGE), LARGE, axis=axis) for axis in [0, 1, -1]),
    op("Concat", X, EMPTY, op("Slice", X, [1], [2], [1]), axis=1),
    op("Split", LARGE, [30, 0, 7], axis=1, outputs=3),
    op("Split", X, axis=-1, num_outputs=3, outputs=3),
    op("Slice", LARGE, [1, -30], [END, -2]),
    op("Slice", LARGE, [-1, 1], [-END, 99], [3, 1], [-2, 3]),
    op("Slice", X, [99], [-99], [-1], [-END]),
    op("Slice", X, [3], [1], [2]),
    *(op("Gather", LARGE, [[0, -1], [2, 2]], axis=axis) for axis in [0, 1, -1]),
    op("Gather", X, 1, axis=2),
    op("Gather", weights(50, 300), Fed((4, 40), np.int32, -50, 50)),
    *(op("Transpose", LARGE, perm=order) for order in permutations(range(4))),
    op("Transpose", X),
    op("Transpose", Fed((300, 517))),
    op("Transpose", Fed((2, 3, 100, 100)), perm=[0, 2, 3, 1]),
    op("Transpose", Fed((2, 100, 100, 3)), perm=[0, 3, 1, 2]),
    *(
        op("Pad", x, pads, mode=mode)
        for mode in ["constant", "edge", "reflect", "wrap"]
        for x, pads in [(LARGE, [0, 0, 1, 2, 0, 0, 3, 0]), (X, [1, 2, 0, 0, 0, 1, 0, 0])]
    ),
    op("Pad", X, [0, -1, 2, -2, 0, 1, -1, 1], 1.5),
    op("Pad", X, [1, 2], Fed(()), [-2]),
    op("Pad", EMPTY, [0, 1, 0, 0, 0, 1, 0, 0], 2.0),
    *(
        case
        for x in (Fed((2, 21, 35), dtype, 0, 200) for dtype in BY_SIZE)
        for case in [
            op("Transpose", x, perm=[0, 2, 1]),
            op("Concat", x, x, axis=1),
            op("Slice", x, [30], [2], [2], [-3]),
            op("Gather", x, [3, 1], axis=2),
            op("Pad", x, [0, 1, 2, 0, 2, 1], np.array(3, x.dtype)),
        ]
    ),
]

REDUCTIONS = [
    *(
        op(name, LARGE, axes, keepdims=len(axes) % 2)
        for name in ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"]
        for axes in REDUCED
    ),
    *(op(name, INTS, [1]) for name in ["ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax"]),
    op("ReduceMean", X),
    op("ReduceSum", X, noop_with_empty_axes=1),
    op("ReduceSum", EMPTY, [1]),
    op("ReduceMax", EMPTY, [1]),
    *(op("ArgMax", LARGE, axis=axis, keepdims=0) for axis in [0, 1, -1]),
    *(op("ArgMax", Fed((9, 20), np.int32), axis=1, select_last_index=last) for last in [0, 1]),
    *(op(name, LARGE, axis=axis) for name in ["Softmax", "LogSoftmax"] for axis in [0, 1, -1]),
    op("Softmax", Fed((3, 1000), low=900, high=1000)),
    op("Softmax", op("Add", X, np.array([0, -np.inf, 0, 0, -np.inf], np.float32))),
]


@pytest.mark.parametrize(
    "case", ELEMENTWISE + SHAPES + MOVEMENT + REDUCTIONS, ids=lambda case: case.name
)
def test_operator(bitfold: Bitfold, tmp_path: Path, case: Op) -> None:
    check_against_onnxruntime(bitfold, tmp_path, case)
