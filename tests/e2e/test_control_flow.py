"""Branches, loops and local functions run as in ONNX Runtime, and their weights are quantized."""

import numpy as np
import onnx
import onnx.parser
import pytest
from driver import onnxruntime_outputs
from networks import sqnr_db
from onnx import numpy_helper
from small_models import samples, save_arrays

HEADER = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]>\n'
FUNCTION = '<domain: "my", opset_import: ["" : 18, "my" : 1]>\n'

# Each takes x, [batch, 16], and may read the matrices a and b.
MODELS = {
    "branch on the data": """
        g (float[n, 16] x) => (float[n, 16] y) {
            zero = Constant<value_float = 0.0>()
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            h = MatMul(x, a)
            y = If(positive) <
                then_branch = t () => (float[n, 16] r) { p = MatMul(h, b)  r = Relu(p) },
                else_branch = e () => (float[n, 16] r) { p = MatMul(h, a)  r = Tanh(p) }>
        }""",
    "branches of two ranks, one malformed unless taken": """
        g (float[n, 16] x) => (float[n, 16] y) {
            one = Constant<value_ints = [1]>()
            first = Constant<value_ints = [0]>()
            rows = Shape<end = 1>(x)
            single = Equal(rows, one)
            either = If(single) <
                then_branch = t () => (r) { r = Squeeze(x, first) },
                else_branch = e () => (r) { r = Identity(x) }>
            flat = Flatten<axis = -1>(either)
            y = MatMul(flat, a)
        }""",
    "a counted loop that stacks": """
        g (float[n, 16] x) => (float[n, 16] y, float[3, n, 16] all) {
            three = Constant<value_int = 3>()
            start = MatMul(x, a)
            y, all = Loop(three, , start) <body = l (int64 i, bool c, v) => (bool d, w, p) {
                d = Identity(c)
                p = MatMul(v, b)
                w = Tanh(p)
            }>
        }""",
    "a loop that grows a value until it stops itself, around a branch": """
        g (float[n, 16] x) => (float[n, k] y) {
            yes = Constant<value = bool {1}>()
            two = Constant<value_int = 2>()
            y = Loop(, yes, x) <body = l (int64 i, bool c, float[n, k] v) => (bool d, w) {
                d = Less(i, two)
                part = If(d) <
                    then_branch = t () => (r) { r = MatMul(x, a) },
                    else_branch = e () => (r) { r = MatMul(x, b) }>
                w = Concat<axis = 1>(v, part)
            }>
        }""",
    "nested loops that swap their values": """
        g (float[n, 16] x) => (float[n, 16] y, float[n, 16] z) {
            three = Constant<value_int = 3>()
            other = MatMul(x, a)
            y, z = Loop(three, , x, other) <body = l (int64 i, bool c, p, q) => (bool d, s, t) {
                d = Identity(c)
                s = Identity(q)
                t = Loop(i, , p) <body = m (int64 j, bool e, u) => (bool f, v) {
                    f = Identity(e)
                    m = MatMul(u, b)
                    v = Add(m, q)
                }>
            }>
        }""",
    "a scan backwards along another axis": """
        g (float[n, 16] x) => (float[n, 16] y, float[n, 2, 16] all) {
            shape = Constant<value_ints = [0, 2, 8]>()
            parts = Reshape(x, shape)
            y, all = Scan(x, parts) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = s (float[n, 16] h, float[n, 8] part) => (float[n, 16] k, float[n, 16] m) {
                    wide = Concat<axis = 1>(part, part)
                    m = MatMul(h, a)
                    k = Add(m, wide)
                }>
        }""",
    "functions within functions": f"""
        g (float[n, 16] x) => (float[n, 16] y) {{
            h = my.Block<slope = 0.5>(x, a)
            y = my.Block(h, b)
        }}
        {FUNCTION} Block <slope: float = 0.25> (x, w) => (y) {{
            h = MatMul(x, w)
            y = my.Leak<by: float = @slope>(h)
        }}
        {FUNCTION} Leak <by> (x) => (y) {{ y = LeakyRelu<alpha: float = @by>(x) }}""",
    "a size that depends on the data": """
        g (float[n, 16] x) => (float[n, k] y) {
            first = Constant<value_ints = [0]>()
            second = Constant<value_ints = [1]>()
            largest = ArgMax<axis = 1, keepdims = 0>(x)
            place = ReduceMax(largest)
            count = Add(place, second)
            h = MatMul(x, a)
            part = Slice(h, first, count, second)
            y = Relu(part)
        }""",
}


def save(folder, text):
    model = onnx.parser.parse_model(HEADER + text)
    for seed, name in enumerate("ab"):
        matrix = samples(16, 16, seed=seed) / 4
        model.graph.initializer.append(numpy_helper.from_array(matrix, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def one_call(bitfold, model, x):
    outputs = bitfold.outputs(model, save_arrays(model.parent / "x.npz", x=x[None]))
    return {name: value[0] for name, value in outputs.items()}


@pytest.mark.parametrize("name", MODELS)
def test_it_runs_and_quantizes_as_in_onnxruntime(bitfold, tmp_path, name):
    model, quantized = save(tmp_path, MODELS[name]), tmp_path / "q.onnx"
    data = save_arrays(tmp_path / "data.npz", x=samples(96, 2, 16))
    result = bitfold.json("quantize", model, "--data", data, "-o", quantized)
    assert {layer["weight_bits"] for layer in result["layers"]} == {8}
    onnx.checker.check_model(quantized, full_check=True)

    for x in [samples(1, 16, seed=2) + 0.4, samples(3, 16, seed=3) - 0.4]:
        ours, rounded = one_call(bitfold, model, x), one_call(bitfold, quantized, x)
        theirs = onnxruntime_outputs(quantized, {"x": x})
        for output, expected in onnxruntime_outputs(model, {"x": x}).items():
            np.testing.assert_allclose(ours[output], expected, atol=1e-5, strict=True)
            assert sqnr_db(expected, rounded[output]) > 20
            assert sqnr_db(theirs[output], rounded[output]) > 35


def test_one_session_follows_each_sample_into_its_branch(bitfold, tmp_path):
    model = save(tmp_path, MODELS["branch on the data"])
    feeds = samples(12, 1, 16)
    actual = bitfold.outputs(model, save_arrays(tmp_path / "x.npz", x=feeds))["y"]
    expected = [onnxruntime_outputs(model, {"x": x})["y"] for x in feeds]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("options", ["", "--goal size", "--scheme static"])
def test_a_branch_that_no_sample_takes_stays_accurate(bitfold, tmp_path, options):
    model, quantized = save(tmp_path, MODELS["branch on the data"]), tmp_path / "q.onnx"
    feeds = samples(64, 1, 16)
    data = save_arrays(tmp_path / "data.npz", x=feeds * np.sign(feeds.sum(-1, keepdims=True)))
    result = bitfold.json("quantize", model, "--data", data, "-o", quantized, *options.split())
    assert any("seldom or never take" in warning for warning in result["warnings"])
    x = samples(4, 16) - 0.2
    assert x.sum() < 0
    assert (
        sqnr_db(onnxruntime_outputs(model, {"x": x})["y"], one_call(bitfold, quantized, x)["y"])
        > 15
    )


def test_a_long_chain_of_branches_does_not_nest(bitfold, tmp_path):
    link = """v{next} = If(positive) <then_branch = t () => (r) {{ r = Neg(v{own}) }},
                                     else_branch = e () => (r) {{ r = Abs(x) }}>"""
    model = save(
        tmp_path,
        """g (float[n, 16] x, bool positive) => (float[n, 16] v60) { v0 = MatMul(x, a)\n"""
        + "\n".join(link.format(own=i, next=i + 1) for i in range(60))
        + "}",
    )
    bitfold("quantize", model, "-o", tmp_path / "q.onnx")
    assert sum(node.op_type == "If" for node in onnx.load(tmp_path / "q.onnx").graph.node) == 60


def test_an_endless_loop_is_stopped(bitfold, tmp_path):
    endless = """g (float[n, 16] x) => (float[n, 16] y) {
        y = Loop(, , x) <body = l (int64 i, bool c, v) => (c, v) {}>
    }"""
    data = save_arrays(tmp_path / "x.npz", x=samples(1, 16))
    assert "iterations" in bitfold.rejects("run", save(tmp_path, endless), "--input", data)


def test_a_function_that_calls_itself_is_refused(bitfold, tmp_path):
    recursive = f"""g (float[n, 16] x) => (float[n, 16] y) {{ y = my.Again(x) }}
        {FUNCTION} Again (x) => (y) {{ y = my.Again(x) }}"""
    assert "nest more than" in bitfold.rejects("inspect", save(tmp_path, recursive))
