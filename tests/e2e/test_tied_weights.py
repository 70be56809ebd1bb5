"""Weights that several layers share are stored once, however the exporter wrote them."""

import numpy as np
import onnx
import pytest
from driver import onnxruntime_outputs
from networks import Net, sqnr_db
from small_models import port, samples, save_arrays, save_model

ROWS, COLUMNS = 96, 64


def language_model(net, matrix):
    """An embedding, and an output layer with a transposed copy of its table."""
    hidden = net.op("Tanh", net.op("Gather", matrix, "x"))
    ids = np.random.default_rng(0).integers(0, ROWS, (48, 5))
    return net.op("MatMul", hidden, matrix.T), ids, [5, ROWS]


def autoencoder(net, matrix):
    """The decoder reads the encoder's matrix the other way round."""
    shared = net.constant(matrix)
    code = net.op("Relu", net.op("Gemm", "x", shared, np.full(ROWS, 0.1), transB=1))
    return net.op("MatMul", code, shared), samples(48, COLUMNS), [COLUMNS]


def repeated_block(net, matrix):
    """Each use has a copy of its own."""
    first, second = (net.op("MatMul", x, matrix.T) for x in ["x", net.op("Tanh", "x")])
    return net.op("Add", first, second), samples(48, 3, COLUMNS), [3, ROWS]


@pytest.mark.parametrize(
    ("options", "least_db"),
    [("", 30), ("--goal size", 18), ("--scheme kmeans --bits 5 --no-budget", 15)],
)
@pytest.mark.parametrize("network", [language_model, autoencoder, repeated_block])
def test_tied_weights_are_stored_once(bitfold, tmp_path, network, options, least_db):
    net = Net()
    output, x, shape = network(
        net, net.filters(ROWS, COLUMNS) * np.geomspace(0.05, 2, ROWS)[:, None]
    )
    ports = [port("x", ["n", *x.shape[1:]], x.dtype)], [port(output, ["n", *shape])]
    model, quantized = (
        save_model(tmp_path / "m.onnx", net.nodes, *ports, net.weights),
        tmp_path / "q.onnx",
    )
    data = save_arrays(tmp_path / "data.npz", x=x[:40])
    bitfold("quantize", model, "--data", data, "-o", quantized, *options.split())

    stored = [len(tensor.raw_data) for tensor in onnx.load(quantized).graph.initializer]
    assert sum(size > ROWS * COLUMNS / 4 for size in stored) == 1
    assert max(stored) <= ROWS * COLUMNS
    expected = onnxruntime_outputs(model, {"x": x[40:]})[output]
    ours = bitfold.outputs(quantized, save_arrays(tmp_path / "x.npz", x=x[40:]))[output]
    assert sqnr_db(ours, expected) > least_db
    assert sqnr_db(onnxruntime_outputs(quantized, {"x": x[40:]})[output], expected) > least_db
