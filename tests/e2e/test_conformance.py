"""ONNX's own node tests, with every input fed at run time; and the docs' table of operators."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from driver import REPOSITORY, Bitfold, onnxruntime_outputs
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
    oldest = 9 if "Scan" in names else 7
    is_recent = all(opset.domain or opset.version >= oldest for opset in case.model.opset_import)
    windows = [a.ints for node in graph.node for a in node.attribute if a.name == "kernel_shape"]
    return (
        names <= operators
        and types <= PORT_TYPES
        and is_recent
        and all(len(window) <= 3 for window in windows)
        and not is_training(case)
    )


def expected_outputs(case: Case, model: Path, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Where ceil_mode takes a window past the padding, ONNX's cases may count the taps out there
    in an average. ONNX Runtime does not, and models are judged by it."""
    flags = {a.name for a in case.model.graph.node[0].attribute if a.i}
    if flags >= {"ceil_mode", "count_include_pad"}:
        return list(onnxruntime_outputs(model, {name: x[0] for name, x in feed.items()}).values())
    return [array_of(y) for y in case.data_sets[0][1]]


def with_feed(case: Case) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Data files may hold neither empty arrays nor NaN and infinities, so the model makes those."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph = model.graph
    feed = {"unused": np.zeros(1, np.float32)}
    for port, x in zip(graph.input, map(array_of, case.data_sets[0][0]), strict=True):
        if x.size == 0:
            graph.initializer.append(numpy_helper.from_array(x, port.name))
        elif np.isfinite(x).all():
            feed[port.name] = x
        else:
            parts = [f"{port.name}_dividend", f"{port.name}_divisor"]
            feed[parts[0]] = np.nan_to_num(x, nan=0, posinf=1, neginf=-1)
            feed[parts[1]] = np.isfinite(x).astype(x.dtype)
            graph.node.insert(0, helper.make_node("Div", parts, [port.name]))
    del graph.input[:]
    for name, x in feed.items():
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(helper.make_tensor_value_info(name, dtype, x.shape))
    return model, {name: x[None] for name, x in feed.items()}


def check(bitfold: Bitfold, case: Case, folder: Path) -> None:
    model, feed = with_feed(case)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feed.npz", allow_pickle=False, **feed)
    results = bitfold.outputs(folder / "model.onnx", folder / "feed.npz", "--threads", 1)
    outputs = expected_outputs(case, folder / "model.onnx", feed)
    for port, expected in zip(model.graph.output, outputs, strict=True):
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
