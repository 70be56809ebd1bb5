"""Ordinary models of the kinds that break quantizers keep their accuracy with no options."""

import numpy as np
import onnx
import onnxruntime
import pytest
from driver import onnxruntime_outputs
from networks import Net, sqnr_db
from small_models import port, samples, save_arrays, save_model


def learned_positions(net):
    tokens = net.op("Add", "x", net.rng.normal(size=(1, 64, 32)))
    return net.op("MatMul", tokens, net.filters(16, 32).T), lambda n, seed: samples(
        n, 64, 32, seed=seed
    )


def a_stack_of_matrices(net):
    return net.op("MatMul", "x", net.filters(100, 8, 8)), lambda n, seed: samples(
        n, 100, 2, 8, seed=seed
    )


def raw_features(net):
    """The columns of a table span five powers of ten, and the weights make up for that."""
    sizes = np.logspace(0, 5, 32, dtype=np.float32)
    hidden = net.op("Relu", net.op("Gemm", "x", net.filters(64, 32) / sizes, transB=1))
    return net.op(
        "MatMul", hidden, net.filters(4, 64).T
    ), lambda n, seed: samples(n, 32, seed=seed) * sizes


def logarithm_of_energies(net):
    """Eight bits would round the quiet bands to zero, and any band may be quiet."""
    bands = net.op("Log", net.op("MatMul", net.op("Exp", "x"), np.eye(32).repeat(2, axis=1)))
    return net.op(
        "MatMul", bands, net.filters(16, 64).T
    ), lambda n, seed: samples(n, 5, 32, seed=seed) * 3


def reflection_with_a_value(net):
    margins = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    padded = net.op("Pad", net.conv("x", 4, 8), margins, np.array(0.0), mode="reflect")
    return net.conv(padded, 8, 8), lambda n, seed: samples(n, 4, 6, 6, seed=seed)


@pytest.mark.parametrize(
    "network",
    [
        learned_positions,
        a_stack_of_matrices,
        raw_features,
        logarithm_of_energies,
        reflection_with_a_value,
    ],
)
def test_it_keeps_20_db_in_both_runtimes_with_integer_weights(bitfold, tmp_path, network):
    net = Net()
    output, draw = network(net)
    data, x = save_arrays(tmp_path / "data.npz", x=draw(96, 1)), draw(16, 2)
    ports = [port("x", ["n", *x.shape[1:]])], [port(output, [f"d{i}" for i in range(x.ndim)])]
    model = save_model(tmp_path / "model.onnx", net.nodes, *ports, net.weights)
    quantized = tmp_path / "q.onnx"
    bitfold("quantize", model, "--data", data, "-o", quantized)

    expected = onnxruntime_outputs(model, {"x": x})[output]
    assert (
        sqnr_db(bitfold.outputs(quantized, save_arrays(tmp_path / "x.npz", x=x))[output], expected)
        > 20
    )
    assert sqnr_db(onnxruntime.InferenceSession(quantized).run(None, {"x": x})[0], expected) > 20
    matrices = [tensor for tensor in onnx.load(quantized).graph.initializer if len(tensor.dims) > 1]
    assert {tensor.data_type for tensor in matrices if np.prod(tensor.dims) > 64} == {
        onnx.TensorProto.INT8
    }
