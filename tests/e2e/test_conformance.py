"""ONNX's own node tests, with every input fed at run time; and the docs' table of operators."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from driver import REPOSITORY, Bitfold
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase as Case

# Of the types that Bitfold has, those that an .npz file can hold.
PORT_TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
}
# Float32 arithmetic in another order than NumPy's, as a share of an output's greatest value.
ROUNDING = 2e-6


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def array_of(value: np.ndarray | TensorProto) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_training(case: Case) -> bool:
    node = case.model.graph.node[0]
    if node.op_type == "Dropout" and len(node.input) == 3:
        return True
    return any(a.name == "training_mode" and helper.get_attribute_value(a) for a in node.attribute)


def is_supported(case: Case, operators: set[str]) -> bool:
    graph = case.model.graph
    names = {f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes_of(graph)}
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    return names <= operators and types <= PORT_TYPES and not is_training(case)


def check(bitfold: Bitfold, case: Case, folder: Path) -> None:
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    feed = {port.name: array_of(x)[None] for port, x in zip(graph.input, inputs, strict=True)}
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    if not feed:  # Data are read for the inputs, so there must be one.
        model.graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
        feed["unused"] = np.zeros((1, 1), np.float32)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    results = bitfold.outputs(folder / "model.onnx", folder / "feed.npz", "--threads", 1)
    for port, expected in zip(graph.output, map(array_of, outputs), strict=True):
        actual = results[port.name][0]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
            continue
        # A float16 model computes in float32, and so skips the roundings that the case has.
        rounding = max(ROUNDING, float(np.finfo(expected.dtype).eps))
        peak = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, case.rtol, max(case.atol, rounding * peak))


def test_every_node_case_of_a_supported_operator_and_type_passes(
    bitfold: Bitfold, tmp_path: Path
) -> None:
    operators = set(bitfold.json("operators")["operators"])
    with warnings.catch_warnings(action="ignore"):
        # An expanded case repeats another, as the body of its operator's function.
        cases = [case for case in collect_testcases() if "_expanded" not in case.name]
    cases = [case for case in cases if is_supported(case, operators)]
    assert len(cases) > 1000
    failures = []
    for case in cases:
        try:
            check(bitfold, case, tmp_path)
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)


def test_the_docs_list_the_operators_of_the_registry(bitfold: Bitfold) -> None:
    page = (REPOSITORY / "docs/operators.md").read_text()
    assert page.endswith(bitfold("operators").stdout), "end it with what `bitfold operators` prints"
