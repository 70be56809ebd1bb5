"""Bad input exits with code 2, names its cause, and leaves every file as it was."""

import resource
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from driver import Bitfold
from PIL import Image
from small_models import classifier, echo_inputs, echo_model, samples, save_arrays

X = samples(12, 3, 8, 8)


def snapshot(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusals(bitfold: Bitfold, folder: Path, model: Path, data: Path) -> list[str]:
    """What quantize, run and eval say, having harmed no file and left none behind."""
    existing = folder / "existing.out"
    existing.write_text("precious")
    before = snapshot(folder)
    messages = [
        bitfold.rejects("quantize", model, "--data", data, "-o", existing),
        bitfold.rejects("run", model, "--input", data, "-o", folder / "new.npz"),
        bitfold.rejects("eval", model, "--data", data),
    ]
    assert snapshot(folder) == before
    return messages


def spoiled(value: float, dtype: type = np.float32) -> np.ndarray:
    x: np.ndarray = X.astype(dtype)
    x[7, 1, 2, 3] = value
    return x


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X[:, :, :7]}, "shape [12, 3, 7, 8], but input 'x' is float32 [batch, 3, 8, 8]"),
        ({"x": X.transpose(0, 2, 3, 1)}, "transpose(0, 3, 1, 2)"),
        ({"x": X[0]}, "add a first axis"),
        ({"x": X[:0]}, "empty"),
        ({"x": X.astype(np.uint8)}, "dtype uint8"),
        ({"x": X.astype(np.complex64)}, "dtype '<c8'"),
        ({"x": X.astype(str)}, "text"),
        ({"x": X.astype(object)}, "pickled"),
        ({"x": spoiled(np.nan)}, "sample 7 of 'x': it holds NaN"),
        ({"x": spoiled(-np.inf)}, "sample 7 of 'x': it holds an infinity"),
        ({"x": spoiled(1e300, np.float64)}, "does not fit in float32"),
        ({"a": X, "b": X}, "no array for input 'x', only 'a', 'b'"),
        ({"x": X, "labels": np.zeros(11)}, "12 samples"),
        ({"x": X, "labels": np.full(12, 0.5)}, "label of sample 0 is 0.5"),
        ({"x": X, "labels": np.full(12, -1)}, "label of sample 0 is -1"),
    ],
)
def test_unsuitable_arrays(
    bitfold: Bitfold, tmp_path: Path, arrays: dict[str, np.ndarray], cause: str
) -> None:
    data = save_arrays(tmp_path / "data.npz", **arrays)
    for message in refusals(bitfold, tmp_path, classifier(tmp_path), data):
        assert "data.npz" in message
        assert cause in message


def test_integers_that_do_not_fit(bitfold: Bitfold, tmp_path: Path) -> None:
    data = save_arrays(tmp_path / "x.npz", x=np.array([[1, 2**40]]))
    model = echo_model(tmp_path, ["n", 2], np.int32)
    assert "does not fit in int32" in bitfold.rejects("run", model, "--input", data)


def test_inputs_with_differing_numbers_of_samples(bitfold: Bitfold, tmp_path: Path) -> None:
    model = echo_inputs(tmp_path, {"a": (["n"], np.float32), "b": (["n"], np.float32)})
    data = save_arrays(tmp_path / "x.npz", a=samples(3), b=samples(4))
    assert "3 samples for 'a' but 4 for 'b'" in bitfold.rejects("run", model, "--input", data)


def save_photo(path: Path) -> None:
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)).save(path)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("x.npy", lambda path: np.save(path, X), "truncated"),
        ("x.npz", lambda path: np.savez(path, X), "truncated"),
        ("x.jpg", save_photo, "Premature end"),
        ("x.png", save_photo, "truncated"),
        ("test_batch.bin", lambda path: path.write_bytes(bytes(3073)), "truncated"),
    ],
)
def test_truncated_data(
    bitfold: Bitfold, tmp_path: Path, name: str, write: Callable[[Path], object], cause: str
) -> None:
    path = tmp_path / name
    write(path)
    path.write_bytes(path.read_bytes()[:-200])
    message = bitfold.rejects("run", classifier(tmp_path), "--input", path)
    assert name in message
    assert cause in message


def test_damaged_compressed_data(bitfold: Bitfold, tmp_path: Path) -> None:
    path = tmp_path / "x.npz"
    np.savez_compressed(path, X)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "damaged" in bitfold.rejects("run", classifier(tmp_path), "--input", path)


def test_missing_data_and_empty_folders(bitfold: Bitfold, tmp_path: Path) -> None:
    model, data = classifier(tmp_path), tmp_path / "data"
    assert all("No such file" in message for message in refusals(bitfold, tmp_path, model, data))
    data.mkdir()
    assert all("data is empty" in message for message in refusals(bitfold, tmp_path, model, data))


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_truncated_model(bitfold: Bitfold, tmp_path: Path, kept: float) -> None:
    model = classifier(tmp_path)
    model.write_bytes(model.read_bytes()[: int(model.stat().st_size * kept)])
    messages = refusals(bitfold, tmp_path, model, save_arrays(tmp_path / "x.npz", x=X))
    messages += [bitfold.rejects(command, model) for command in ("bench", "inspect")]
    assert all("classifier.onnx" in message for message in messages)


def test_unknown_operators_are_all_named(bitfold: Bitfold, tmp_path: Path) -> None:
    path = classifier(tmp_path)
    model = onnx.load(path)
    model.graph.node[1].op_type, model.graph.node[2].op_type = "Mystery", "Enigma"
    onnx.save(model, path)
    messages = refusals(bitfold, tmp_path, path, save_arrays(tmp_path / "x.npz", x=X))
    for message in [*messages, bitfold.rejects("bench", path)]:
        assert "Mystery" in message
        assert "Enigma" in message


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("missing/out", "No such file"),
        (".", "not a regular file"),
        ("x.npz/out", "Not a directory"),
        ("x.npz", "also an input"),
        ("link", "also an input"),
    ],
)
def test_an_output_that_cannot_be_written(
    bitfold: Bitfold, tmp_path: Path, output: str, cause: str
) -> None:
    # The data is bad too, which shows that the output is checked before any work.
    model, data = classifier(tmp_path), save_arrays(tmp_path / "x.npz", x=spoiled(np.nan))
    (tmp_path / "link").symlink_to(model)
    before = snapshot(tmp_path)
    assert cause in bitfold.rejects("quantize", model, "--data", data, "-o", tmp_path / output)
    assert cause in bitfold.rejects("run", model, "--input", data, "-o", tmp_path / output)
    assert snapshot(tmp_path) == before


def test_a_write_that_fails_midway_keeps_the_old_file(bitfold: Bitfold, tmp_path: Path) -> None:
    model, output = classifier(tmp_path), tmp_path / "q.onnx"
    output.write_text("precious")
    before = snapshot(tmp_path)
    result = subprocess.run(
        [bitfold.binary, "quantize", model, "-o", output],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        capture_output=True,
        check=False,
    )
    assert (result.returncode, b"cannot write" in result.stderr) == (2, True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command"),
        ("squeeze MODEL", "unknown command 'squeeze'"),
        ("bench", "MODEL is required"),
        ("bench MODEL MODEL", "unexpected argument"),
        ("bench MODEL --fast", "unknown option '--fast'"),
        ("bench MODEL --threads 0", "--threads 0"),
        ("bench MODEL --batch many", "--batch many"),
        ("bench MODEL --seconds nan", "--seconds nan"),
        ("bench MODEL --shape 1,3", "--shape 1,3"),
        ("bench MODEL --shape y=1,3,8,8", "'y'"),
        ("inspect MODEL --shape x=1,4,8,8", "[1, 4, 8, 8]"),
        ("quantize MODEL", "--output is required"),
        ("quantize MODEL -o OUT --calibrator best", "choose from minmax"),
        ("quantize MODEL -o OUT --scheme static", "--data"),
        ("quantize MODEL -o OUT --scheme static --act-bits 32", "contradicts"),
        ("quantize MODEL -o OUT --max-drop -1", "--max-drop -1"),
        ("run MODEL --input PHOTO --mean 127", "divide --mean and --std by 255"),
        ("run MODEL --input PHOTO --std 0", "--std 0"),
        ("run MODEL --input PHOTO --mean 0.1,0.2", "one value, or three"),
        ("run MODEL --input PHOTO --resize 0x8", "--resize 0x8"),
        ("run MODEL --input PHOTO --crop 9", "images of 9x9"),
        ("run MODEL --input PHOTO --letterbox --crop 8", "not both"),
    ],
)
def test_bad_usage(bitfold: Bitfold, tmp_path: Path, line: str, cause: str) -> None:
    paths = {"MODEL": classifier(tmp_path), "OUT": tmp_path / "out", "PHOTO": tmp_path / "a.png"}
    save_photo(paths["PHOTO"])
    assert cause in bitfold.rejects(*(paths.get(word, word) for word in line.split()))
    assert not paths["OUT"].exists()


def test_without_json_an_error_goes_to_stderr_alone(bitfold: Bitfold, tmp_path: Path) -> None:
    result = bitfold("bench", classifier(tmp_path), code=2, env={"BITFOLD_ISA": "abacus"})
    assert result.stdout == ""
    assert result.stderr.startswith("error: BITFOLD_ISA is 'abacus'")
