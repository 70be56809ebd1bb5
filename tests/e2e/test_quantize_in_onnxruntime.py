"""What `quantize` writes is standard ONNX, and means the same to ONNX Runtime as to Bitfold."""

from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import pytest
from driver import Bitfold, onnxruntime_outputs
from networks import (
    Net,
    Output,
    degenerate,
    detector,
    mobile,
    residual,
    save_network,
    sqnr_db,
    tokens,
)
from small_models import samples, save_arrays


@pytest.mark.parametrize("network", [residual, mobile, detector, tokens, degenerate])
@pytest.mark.parametrize(
    "options", [(), ("--granularity", "tensor"), ("--scheme", "weight-only")], ids=" ".join
)
def test_written_model_runs_alike(
    bitfold: Bitfold, tmp_path: Path, network: Callable[[Net], Output], options: tuple[str, ...]
) -> None:
    model, output = save_network(network, tmp_path)
    feed = {"x": samples(16, 4, 8, 8, seed=2)}
    calibration = save_arrays(tmp_path / "calibration.npz", x=samples(64, 4, 8, 8))
    held_out = save_arrays(tmp_path / "held_out.npz", **feed)
    written = tmp_path / "quantized.onnx"

    evidence = bitfold.json(
        "quantize", model, "--data", calibration, "--eval", held_out, "-o", written, *options
    )

    onnx.checker.check_model(written, full_check=True)
    ours = bitfold.outputs(written, held_out)[output]
    # Float arithmetic may round a value that lies between two codes the other way.
    assert sqnr_db(onnxruntime_outputs(written, feed)[output], ours) > 50
    # Its default rewrites compute in integers, with sums that saturate on CPUs without VNNI
    # unless this documented switch is set.
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.x64quantprecision", "1")
    assert sqnr_db(onnxruntime.InferenceSession(written, settings).run(None, feed)[0], ours) > 35
    measured = sqnr_db(ours, onnxruntime_outputs(model, feed)[output])
    assert measured > 28
    assert evidence["after"] <= measured + 0.01
