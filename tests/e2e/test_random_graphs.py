"""Whatever the graph and the scheme, the written file means the same here as in ONNX Runtime.

BITFOLD_RANDOM_GRAPHS sets how many graphs are tried.
"""

import os

import onnx
import onnxruntime
import pytest
from driver import onnxruntime_outputs
from networks import sqnr_db
from random_graphs import save_random_model
from small_models import samples, save_arrays

#: The least SQNR against the float model, on new samples.
SCHEMES = {
    "": 17,
    "--goal size": 15,
    "--scheme static --no-budget": 12,
    "--scheme static --bits 5 --act-bits 16 --group-size 16 --no-budget": 8,
    "--scheme dynamic --affine --no-budget": 18,
    "--scheme weight-only --bits 4 --no-budget": 4,
    "--scheme kmeans --bits 4 --no-budget": 4,
    "--scheme fp16": 45,
    "--target onnxruntime": 17,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("BITFOLD_RANDOM_GRAPHS", "8"))))
def test_every_scheme_on_a_random_graph(bitfold, tmp_path, seed):
    model, shape = save_random_model(tmp_path, seed)
    data = save_arrays(tmp_path / "data.npz", x=samples(40, *shape))
    feed = {"x": samples(6, *shape, seed=2)}
    test, quantized = save_arrays(tmp_path / "test.npz", **feed), tmp_path / "q.onnx"
    expected = onnxruntime_outputs(model, feed)
    for name, value in bitfold.outputs(model, test).items():
        assert sqnr_db(value, expected[name]) > 90

    for options, least_db in SCHEMES.items():
        bitfold(
            "quantize", model, "--data", data, "-o", quantized, "--threads", 1, *options.split()
        )
        onnx.checker.check_model(quantized, full_check=True)
        ours, plain = bitfold.outputs(quantized, test), onnxruntime_outputs(quantized, feed)
        optimized = onnxruntime.InferenceSession(quantized).run(list(ours), feed)
        for (name, value), fused in zip(ours.items(), optimized, strict=True):
            error_db = sqnr_db(value, expected[name])
            assert error_db > least_db, options
            # A tie that rounds the other way changes later codes, but adds less than rounding does.
            assert sqnr_db(value, plain[name]) > min(error_db, 60), options
            assert sqnr_db(fused, expected[name]) > min(error_db, 30) - 6, options
