"""`bitfold train`, and `quantize` with --epochs and --prune."""

import gzip
import itertools
import signal
import subprocess
import time

import numpy as np
import onnx
import pytest
import pytorch_steps
from driver import onnxruntime_outputs
from onnx import helper
from random_graphs import RandomNet, Value, attention, normalization, perceptron
from small_models import classifier, port, samples, save_arrays, save_model


@pytest.mark.parametrize("isa", ["", "scalar"])
@pytest.mark.parametrize("case", pytorch_steps.CASES)
def test_whole_steps_match_pytorch(bitfold, tmp_path, case, isa):
    optimizer, rate, decay, distill = pytorch_steps.CASES[case]
    folder, output = pytorch_steps.FOLDER, tmp_path / "trained.onnx"
    (x, labels), (others, other_labels) = pytorch_steps.batch(), pytorch_steps.batch(1)
    bitfold(
        *("train", folder / "student.onnx", "-o", output, "--teacher", folder / "teacher.onnx"),
        *("--data", save_arrays(tmp_path / "data.npz", x=x, labels=labels)),
        *("--eval", save_arrays(tmp_path / "eval.npz", x=others, labels=other_labels)),
        *("--epochs", pytorch_steps.STEPS, "--train-batch", len(x), "--distill", distill),
        *("--optimizer", optimizer, "--learning-rate", rate, "--weight-decay", decay),
        *("--augment", "none", "--precision", "float32"),
        env={"BITFOLD_ISA": isa},
    )
    onnx.checker.check_model(output, full_check=True)
    (logits,) = onnxruntime_outputs(output, {"student_input": others}).values()
    np.testing.assert_allclose(logits, np.load(folder / "logits.npz")[case], atol=2e-4)


def mlp(path, widths, seed=0, batch="batch", ending=None):
    """Layers with Relu between them. A fixed batch is spelled out in a Reshape, as exporters do."""
    rng = np.random.default_rng(seed)
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["h0"])]
    weights = {"shape": np.array([-1 if batch == "batch" else batch, widths[0]])}
    for i, shape in enumerate(itertools.pairwise(widths)):
        weights[f"w{i}"] = rng.normal(0, (2 / shape[0]) ** 0.5, shape).astype(np.float32)
        weights[f"b{i}"] = np.zeros(shape[1], np.float32)
        last = i == len(widths) - 2
        nodes.append(helper.make_node("Gemm", [f"h{i}", f"w{i}", f"b{i}"], [f"g{i}"]))
        kind = (ending or "Identity") if last else "Relu"
        nodes.append(helper.make_node(kind, [f"g{i}"], ["y" if last else f"h{i + 1}"]))
    ports = [port("x", [batch, widths[0]])], [port("y", [batch, widths[-1]])]
    return save_model(path, nodes, *ports, weights)


@pytest.fixture
def quadrants(tmp_path):
    """Four classes, by the signs of two of the six features."""
    x = samples(2000, 6)
    return save_arrays(tmp_path / "quadrants.npz", x=x, labels=2 * (x[:, 0] > 0) + (x[:, 1] > 0))


@pytest.mark.parametrize(
    ("options", "model"),
    [("", {}), ("--optimizer sgd", {}), ("", {"batch": 1}), ("", {"ending": "Softmax"})],
)
def test_the_defaults_learn_from_scratch(bitfold, tmp_path, quadrants, options, model):
    source, output = mlp(tmp_path / "new.onnx", [6, 32, 4], **model), tmp_path / "trained.onnx"
    command = ("train", source, "-o", output, "--data", quadrants, "--epochs", 10)
    result = bitfold.json(*command, *options.split())
    assert result["before"] < 50 < 90 < result["after"]
    assert result["samples"] == 1800
    assert [epoch["epoch"] for epoch in result["epochs"]] == list(range(11))
    assert onnx.load(output).graph.input == onnx.load(source).graph.input
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "new.onnx",
        "quadrants.npz",
        "trained.onnx",
    ]


def test_a_regressor_is_distilled_into_another_architecture_without_labels(bitfold, tmp_path):
    result = bitfold.json(
        *("train", mlp(tmp_path / "student.onnx", [6, 48, 16, 3], seed=1), "-o", tmp_path / "o"),
        *("--teacher", mlp(tmp_path / "teacher.onnx", [6, 8, 3]), "--epochs", 15),
        *("--data", save_arrays(tmp_path / "x.npz", x=samples(2000, 6))),
    )
    assert result["metric"] == "sqnr_db"
    assert result["before"] < 3 < 15 < result["after"]


def test_a_teacher_may_give_probabilities_in_a_fixed_batch(bitfold, tmp_path):
    teacher = mlp(tmp_path / "teacher.onnx", [6, 8, 4], batch=3, ending="Softmax")
    result = bitfold.json(
        *("train", mlp(tmp_path / "student.onnx", [6, 32, 4], seed=1), "--teacher", teacher),
        *("--data", save_arrays(tmp_path / "x.npz", x=samples(1000, 6).round())),
        *("--epochs", 10, "-o", tmp_path / "o"),
    )
    assert result["samples"] == 900
    assert result["epochs"][-1]["evaluation"]["agreement"] > 75
    assert not result["warnings"]


def test_samples_of_several_lengths_train(bitfold, tmp_path):
    def model(name, seed):
        nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
        ports = [port("x", ["n", 2, "time"])], [port("y", ["n", 3, "frames"])]
        return save_model(tmp_path / name, nodes, *ports, {"w": samples(3, 2, 3, seed=seed)})

    for i in range(40):
        save_arrays(tmp_path / "clips" / f"{i}.npz", x=samples(1, 2, 10 + i % 3, seed=i))
    result = bitfold.json(
        *("train", model("student.onnx", 1), "--teacher", model("teacher.onnx", 2)),
        *("--data", tmp_path / "clips", "--epochs", 30, "--learning-rate", 0.2),
        *("-o", tmp_path / "o"),
    )
    assert result["before"] < 3 < 25 < result["after"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("options", ["train", "quantize --scheme kmeans --bits 2 --no-budget"])
def test_a_stopped_run_resumes_to_the_same_file(bitfold, tmp_path, quadrants, options, how):
    name, *rest = options.split()
    model = mlp(tmp_path / "new.onnx", [6, 48, 48, 4])
    command = [name, model, *rest, "--data", quadrants, "--epochs", 20, "--train-batch", 8, "-o"]
    bitfold(*command, tmp_path / "whole.onnx", "--threads", 1)

    output, folder = tmp_path / "out.onnx", tmp_path / "out.onnx.checkpoints"
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    arguments = [
        "env",
        "--default-signal=INT",
        bitfold.binary,
        *map(str, command),
        output,
        "--threads",
        "1",
    ]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(folder.glob("*.latest")):
            time.sleep(0.001)
        process.send_signal(how)
    assert process.returncode != 0
    assert not output.exists()
    (folder / ".bitfold-1-0.tmp").write_bytes(b"a checkpoint that the kill cut short")

    assert bitfold.json(*command, output)["training"]["resumed_steps"] > 0
    assert output.read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    assert not folder.exists()


def test_divergence_is_reported_and_nothing_is_written(bitfold, tmp_path, quadrants):
    model, output = mlp(tmp_path / "new.onnx", [6, 32, 4]), tmp_path / "out.onnx"
    command = ("train", model, "-o", output, "--data", quadrants, "--epochs", 2)
    error = bitfold.json(*command, "--optimizer", "sgd", "--learning-rate", 1000, code=1)["error"]
    assert "diverged" in error
    assert "--learning-rate" in error
    assert not output.exists()


def test_what_cannot_be_trained_is_refused(bitfold, tmp_path, quadrants):
    model, output = mlp(tmp_path / "new.onnx", [6, 8, 4]), tmp_path / "out.onnx"
    plain = save_arrays(tmp_path / "plain.npz", x=samples(50, 6))
    train = ("train", model, "-o", output, "--epochs", 1, "--data")
    assert "no labels" in bitfold.rejects(*train, plain)
    assert "--teacher" in bitfold.rejects(*train, quadrants, "--distill", 0.5)
    assert "images" in bitfold.rejects(*train, quadrants, "--augment", "flip")
    other = mlp(tmp_path / "other.onnx", [6, 5])
    assert "teacher" in bitfold.rejects(*train, quadrants, "--teacher", other)
    quantize = ("quantize", model, "-o", output)
    assert "--data" in bitfold.rejects(*quantize, "--epochs", 1)
    assert "--data" in bitfold.rejects(*quantize, "--prune", "auto")
    assert "below 1" in bitfold.rejects(*quantize, "--data", plain, "--prune", 50)
    assert "auto" in bitfold.rejects(*quantize, "--data", plain, "--prune", "half")
    bitfold(*quantize)
    assert "float model" in bitfold.rejects("train", output, *train[2:3], model, *train[4:], plain)


def test_a_mirror_is_not_used_where_it_would_change_the_label(bitfold, tmp_path, demo):
    with gzip.open(demo / "data/train-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 1, 28, 28)[:40]
    x = np.concatenate([images, images[..., ::-1]]) / np.float32(255)
    x[..., :14] += np.repeat([1, -1], 40).reshape(-1, 1, 1, 1)
    weights = np.tile(np.repeat([[1, -1], [-1, 1]], 14, axis=0), (28, 1)).astype(np.float32)
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["y"]),
    ]
    ports = [port("x", ["n", 1, 28, 28])], [port("y", ["n", 2])]
    result = bitfold.json(
        *("train", save_model(tmp_path / "sides.onnx", nodes, *ports, {"w": weights})),
        *("--data", save_arrays(tmp_path / "d.npz", x=x, labels=np.repeat([0, 1], 40))),
        *("--epochs", 1, "-o", tmp_path / "o"),
    )
    assert result["training"]["augment"] == "crop"


@pytest.fixture
def regressor(tmp_path):
    """The start of a `quantize` command whose features have only three degrees of freedom."""
    x = samples(1500, 3) @ samples(3, 16, seed=2) / 2
    model = mlp(tmp_path / "float.onnx", [16, 64, 64, 8])
    data = save_arrays(tmp_path / "x.npz", x=x)
    return "quantize", model, "--data", data, "-o", tmp_path / "out.onnx"


def test_training_starts_only_over_budget_and_stops_within_it(bitfold, tmp_path, regressor):
    command = (*regressor, "--scheme", "static", "--bits", 3, "--rounding", "nearest")
    easy = bitfold.json(*command, "--epochs", 20, "--min-sqnr", 0)
    assert easy["training"] is None
    assert [stage["name"] for stage in easy["stages"]] == ["post-training"]

    budget = ("--min-sqnr", easy["after"] + 6)
    assert "--epochs" in bitfold.json(*command, *budget, code=3)["error"]
    printed = bitfold(*command, *budget, "--epochs", 20)
    assert "post-training" in printed.stderr
    assert "over budget" in printed.stderr
    stages = bitfold.json(*command, *budget, "--epochs", 20)["stages"]
    assert 1 < len(stages) < 21
    assert [stage["within_budget"] for stage in stages] == [False] * (len(stages) - 1) + [True]
    assert stages[-1]["kept"]

    x = np.load(tmp_path / "x.npz")["x"]
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    exact, rounded = (
        onnxruntime_outputs(tmp_path / n, {"x": x})["y"] for n in ("float.onnx", "out.onnx")
    )
    assert 10 * np.log10((exact**2).sum() / ((exact - rounded) ** 2).sum()) > budget[1] - 1


def test_training_that_misses_the_budget_serves_a_looser_one(bitfold, regressor):
    command = (*regressor, "--scheme", "kmeans", "--bits", 1, "--rounding", "nearest")
    start = bitfold.json(*command, "--no-budget")["after"]
    error = bitfold.json(*command, "--epochs", 1, "--min-sqnr", 90, code=3)["error"]
    assert "out.onnx.checkpoints" in error
    result = bitfold.json(*command, "--epochs", 1, "--min-sqnr", start + 0.5)
    assert result["training"]["resumed_steps"] == result["training"]["steps"]


def test_confidence_does_not_pass_for_accuracy(bitfold, tmp_path):
    """The model's own faint margins decide the labels, so training costs it accuracy."""
    x = samples(3000, 16) / 20
    model = mlp(tmp_path / "float.onnx", [16, 32, 5])
    labels = onnxruntime_outputs(model, {"x": x})["y"].argmax(1)
    result = bitfold.json(
        *("quantize", model, "--data", save_arrays(tmp_path / "x.npz", x=x, labels=labels)),
        *("--epochs", 2, "--no-budget", "-o", tmp_path / "out.onnx"),
    )
    start, *_, last = result["stages"]
    assert last["score"] < start["score"] - 3
    assert start["kept"]


def test_other_options_do_not_take_up_a_checkpoint(bitfold, regressor):
    command = (*regressor, "--scheme", "static", "--bits", 4, "--epochs", 1, "--min-sqnr")
    bitfold(*command, 90, "--act-bits", 4, code=3)
    bitfold(*command, 90, "--act-bits", 5, code=3)
    assert len(list(regressor[-1].with_suffix(".onnx.checkpoints").glob("*.latest"))) == 2


@pytest.mark.parametrize(
    "options",
    [
        "--scheme weight-only --target onnxruntime",
        "--scheme static --target onnxruntime",
        "--scheme kmeans --bits 3 --group-size 16",
        "--scheme static --bits 5 --affine --act-bits 16 --granularity tensor",
    ],
)
def test_an_epoch_at_no_rate_changes_nothing(bitfold, regressor, options):
    command = (*regressor, *options.split(), "--epochs", 1, "--no-budget")
    start, epoch = bitfold.json(*command, "--learning-rate", 1e-12)["stages"]
    assert epoch["score"] == pytest.approx(start["score"], abs=0.3)


def test_pruning_gives_a_smaller_dense_model(bitfold, tmp_path, regressor):
    whole = bitfold.json(*regressor)
    half = bitfold.json(*regressor, "--prune", 0.5, "--min-sqnr", 10)
    assert 0.5 <= half["pruned"] < 0.65
    assert half["bytes_after"] < 0.7 * whole["bytes_after"]
    assert bitfold.json("inspect", tmp_path / "out.onnx")["parameters"] < 0.52 * 5768
    assert "--prune auto" in bitfold.json(*regressor, "--prune", 0.95, code=3)["error"]

    untrained = bitfold.json(*regressor, "--prune", "auto", "--goal", "size")
    trained = bitfold.json(*regressor, "--prune", "auto", "--goal", "size", "--epochs", 10)
    assert untrained["within_budget"]
    assert trained["within_budget"]
    assert 0 < untrained["pruned"] <= trained["pruned"]


def test_a_model_with_nothing_to_prune_is_quantized_whole(bitfold, tmp_path):
    data = save_arrays(tmp_path / "x.npz", x=samples(40, 3, 8, 8))
    command = ("quantize", classifier(tmp_path), "--data", data, "-o", tmp_path / "out.onnx")
    assert bitfold.json(*command, "--prune", "auto")["pruned"] == 0
    assert any(
        "could be pruned" in text for text in bitfold.json(*command, "--prune", 0.5)["warnings"]
    )


def test_a_transformer_is_pruned_and_trained(bitfold, tmp_path):
    net = RandomNet(0)
    tokens = normalization(net, Value("x", (6, 8)))
    for _ in range(2):
        tokens = normalization(net, perceptron(net, attention(net, tokens, heads=4, size=8)))
    first = Value(net.op("Gather", tokens.name, np.array(0), axis=1), tokens.shape[1:])
    ports = [port("x", ["batch", 6, 8])], [port(net.dense(first, 4).name, ["batch", 4])]
    model = save_model(tmp_path / "encoder.onnx", net.nodes, *ports, net.weights)
    # Only attention brings the other tokens to the one that is read out.
    x = samples(1500, 6, 8)
    data = save_arrays(tmp_path / "data.npz", x=x, labels=x[:, 1:, :4].sum(1).argmax(1))
    trained, pruned = tmp_path / "trained.onnx", tmp_path / "pruned.onnx"
    bitfold("train", model, "--data", data, "-o", trained, "--epochs", 8)
    options = ["--prune", 0.4, "--epochs", 1, "--no-budget"]
    result = bitfold.json("quantize", trained, "--data", data, "-o", pruned, *options)
    assert result["pruned"] > 0.35

    x = samples(400, 6, 8, seed=2)
    [logits] = onnxruntime_outputs(pruned, {"x": x}).values()
    assert np.mean(logits.argmax(1) == x[:, 1:, :4].sum(1).argmax(1)) > 0.6
