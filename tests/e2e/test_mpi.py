"""Two ranks on this machine, against one process."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from driver import Bitfold
from networks import mobile, residual, save_network, sqnr_db
from small_models import samples, save_arrays

# The ranks talk through shared memory, and mpirun through the loopback interface.
MPIRUN = shlex.split(
    "mpirun --allow-run-as-root --oversubscribe --host localhost:2 --mca pml ob1"
    " --mca btl self,vader --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0"
    # Open MPI never frees some of its memory, in plug-ins that it has unloaded by the end.
    " -x ASAN_OPTIONS=detect_leaks=0"
)


@pytest.fixture(scope="module")
def alone(bitfold):
    """The build with MPI, with no launcher."""
    binary = bitfold.binary.with_name("bitfold-mpi")
    if not (binary.is_file() and shutil.which("mpirun")):
        pytest.skip(f"needs Open MPI and {binary}, which ./x test builds")
    return Bitfold(binary)


@pytest.fixture(scope="module")
def pair(alone):
    return replace(alone, launcher=(*MPIRUN, "-n", "2"))


def unlike_pair(alone, *leader):
    """Rank 0 runs `leader`, and rank 1 what the call gives."""
    return replace(
        alone, launcher=(*MPIRUN, "-n", "1", *map(str, leader), ":", *MPIRUN[-2:], "-n", "1")
    )


def growing_samples(folder, count):
    """Later samples are larger, so statistics that miss a batch differ from those of all."""
    values = samples(count, 4, 8, 8) * np.linspace(1, 4, count, dtype=np.float32).reshape(
        -1, 1, 1, 1
    )
    return save_arrays(folder / "data.npz", x=values, labels=np.arange(count) % 5)


def quantize_arguments(network, folder, count):
    model, _ = save_network(network, folder)
    held_out = save_arrays(folder / "eval.npz", x=samples(32, 4, 8, 8, seed=2))
    return "quantize", model, "--data", growing_samples(folder, count), "--eval", held_out


def closeness_db(bitfold, first, second, data):
    (one,), (other,) = (bitfold.outputs(model, data).values() for model in (first, second))
    return sqnr_db(one, other)


@pytest.mark.parametrize("count", [40, 200], ids=["one batch", "four batches"])
def test_calibration_gives_the_file_of_one_process(bitfold, pair, tmp_path, count):
    command = *quantize_arguments(mobile, tmp_path, count), "--scheme", "static", "--no-budget"
    bitfold(*command, "-o", tmp_path / "one.onnx")
    assert pair.json(*command, "-o", tmp_path / "two.onnx")["calibration_samples"] == count
    assert (tmp_path / "two.onnx").read_bytes() == (tmp_path / "one.onnx").read_bytes()


def test_error_feedback_is_that_of_one_process(bitfold, pair, tmp_path):
    command = *quantize_arguments(residual, tmp_path, 200), "--no-budget"
    options = "--scheme", "weight-only", "--bits", "3"
    one, two = tmp_path / "one.onnx", tmp_path / "two.onnx"
    bitfold(*command, *options, "-o", one)
    pair(*command, *options, "-o", two)
    assert closeness_db(bitfold, one, two, tmp_path / "eval.npz") > 60


def test_training_takes_the_steps_of_one_process(bitfold, pair, tmp_path):
    model, _ = save_network(residual, tmp_path)
    data = growing_samples(tmp_path, 200)
    # An odd batch gives the ranks unequal shares.
    command = "train", model, "--data", data, "--epochs", 1, "--train-batch", 15
    options = "--precision", "float32", "--learning-rate", 0.003
    one, two = tmp_path / "one.onnx", tmp_path / "two.onnx"
    bitfold(*command, *options, "-o", one)
    pair.json(*command, *options, "-o", two)
    assert closeness_db(bitfold, one, model, data) < 20
    assert closeness_db(bitfold, one, two, data) > 70
    assert not list(tmp_path.glob("*.checkpoints"))


@pytest.mark.parametrize("scheme", ["static", "kmeans"])
def test_qat_takes_the_steps_of_one_process(bitfold, pair, tmp_path, scheme):
    method = "--scheme", scheme, "--bits", 4, "--rounding", "nearest", "--no-budget"
    command = *quantize_arguments(residual, tmp_path, 200), *method
    # The loss on labels is a mean over samples, so it does not depend on how they are shared.
    training = "--epochs", 1, "--distill", 0, "--train-batch", 15, "--precision", "float32"
    one, two = (x.json(*command, *training, "-o", tmp_path / "q.onnx") for x in (bitfold, pair))
    untrained, trained = (stage["score"] for stage in one["stages"])
    assert two["training"]["steps"] == one["training"]["steps"]
    assert abs(two["stages"][1]["score"] - trained) < abs(untrained - trained) / 20


def test_with_no_launcher_it_is_the_plain_program(bitfold, alone, demo):
    command = "inspect", demo / "model.onnx"
    assert alone(*command).stdout == bitfold(*command).stdout


def test_ranks_share_the_cores(bitfold, alone, pair, demo):
    command = "bench", demo / "model.onnx", "--seconds", "0.01", "--no-layers"
    cores = bitfold.json(*command)["threads"]
    assert pair.json(*command)["threads"] == max(cores // 2, 1)
    assert replace(alone, launcher=(*MPIRUN, "-n", "1")).json(*command)["threads"] == cores


def test_an_error_of_all_ranks_is_printed_once(pair, tmp_path):
    options = "--scheme", "static", "--min-sqnr", "150", "-o", tmp_path / "out.onnx"
    result = pair(*quantize_arguments(residual, tmp_path, 40), *options, code=3)
    assert result.stderr.count("error: over budget") == result.stderr.count("error:") == 1
    assert not (tmp_path / "out.onnx").exists()


def test_an_error_of_the_leader_ends_all_ranks(pair, tmp_path):
    output = tmp_path / "missing/out.onnx"
    message = pair.rejects(*quantize_arguments(residual, tmp_path, 40), "-o", output)
    assert message.startswith(f"rank 0: cannot write {output}")


def test_an_error_in_another_ranks_batch_reaches_the_leader(pair, tmp_path):
    command = quantize_arguments(residual, tmp_path, 128)
    values = samples(128, 4, 8, 8)
    values[100] = 1e30
    save_arrays(tmp_path / "data.npz", x=values)
    message = pair.rejects(*command, "--scheme", "static", "-o", tmp_path / "out.onnx")
    assert message.startswith("rank 1: cannot calibrate")


def test_ranks_that_take_different_steps_stop(alone, tmp_path):
    command = quantize_arguments(residual, tmp_path, 40)
    ranks = unlike_pair(alone, alone.binary, "inspect", command[1], "--json")
    assert "different steps" in ranks.rejects(*command, "-o", tmp_path / "out.onnx")


def test_ranks_need_one_kernel_set(alone, demo):
    command = "inspect", demo / "model.onnx"
    if alone.json(*command)["isa"] == "scalar":
        pytest.skip("needs a second kernel set")
    ranks = unlike_pair(alone, "env", "BITFOLD_ISA=scalar", alone.binary, *command, "--json")
    assert "but rank 0 has scalar" in ranks.rejects(*command)
