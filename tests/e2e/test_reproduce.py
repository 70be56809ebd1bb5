"""`./x reproduce`, on a small model and a few records in CIFAR's format."""

import subprocess
import sys

import numpy as np
import pytest
from driver import REPOSITORY
from networks import Net
from small_models import port, save_model

RECORDS = 80


@pytest.fixture
def reproduce(bitfold, tmp_path):
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{index}" for index in range(1, 6)), "test_batch"]:
        colours = rng.integers(0, 200, (RECORDS, 3, 1))
        pixels = (colours + rng.integers(0, 56, (RECORDS, 3, 1024))).reshape(RECORDS, -1)
        records = np.column_stack([rng.integers(0, 5, RECORDS), pixels])
        records.astype(np.uint8).tofile(tmp_path / f"{name}.bin")
    net = Net()
    net.classifier(net.op("Relu", net.conv("input", 3, 8)), 8)
    net.nodes[-1].output[0] = "logits"
    ports = [port("input", ["batch", 3, 32, 32])], [port("logits", ["batch", 5])]
    model = save_model(tmp_path / "float.onnx", net.nodes, *ports, net.weights)

    def run(*options, binary=bitfold.binary, code=0):
        places = tmp_path, model, "--work", tmp_path / "work", "--bitfold", binary
        command = [sys.executable, "-B", "-m", "bench.reproduce", *places, *options]
        result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result

    return run


def rows_of(markdown):
    lines = [line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_rows_are_measured_kept_and_survive_a_missed_budget(bitfold, reproduce, tmp_path):
    rows = rows_of(reproduce("--rows", "float", "textbook2").stdout)
    (written,) = tmp_path.glob("work/*/textbook2-*/model.onnx")
    images = "--mean", "0.4914,0.4822,0.4465", "--std", "0.2470,0.2435,0.2616"
    against = "--against", tmp_path / "float.onnx"
    expected = bitfold.json("eval", written, "--data", tmp_path, *images, *against)
    row = rows["Textbook k-means, 2 bits"]
    assert float(rows["Float"]["Accuracy"]) == pytest.approx(expected["reference_accuracy"])
    assert float(row["Points lost"]) == pytest.approx(expected["drop"])
    assert float(row["Agreement"]) == pytest.approx(expected["agreement"])
    assert float(row["SQNR, dB"]) == pytest.approx(expected["min_sqnr_db"], abs=0.06)

    refuses = tmp_path / "refuses"
    refuses.write_text("""#!/bin/sh\necho '{"error": "far too lossy"}'\nexit 3\n""")
    refuses.chmod(0o755)
    printed = reproduce("--rows", "linear8", "textbook2", "linear7", binary=refuses).stdout
    rows = rows_of(printed)
    assert rows["Textbook k-means, 2 bits"] == row
    assert rows["Linear, 8 bits"]["Accuracy"] == rows["Linear, 7 bits"]["Accuracy"] == "over budget"
    assert "`linear8` exited with 3: far too lossy" in printed
    assert "until `--fresh`: textbook2." in printed


def test_a_short_batch_is_named(reproduce, tmp_path):
    (tmp_path / "data_batch_3.bin").write_bytes(bytes(10000))
    assert "data_batch_3.bin is cut short" in reproduce(code=2).stderr
