"""Arrays reach the model as NumPy wrote them, and come back in the same form."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from driver import Bitfold
from numpy.testing import assert_array_equal
from small_models import echo_inputs, echo_model, samples, save_arrays

STORAGE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "plain": np.asarray,
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "all at once": lambda x: np.asfortranarray(x.astype(">f8")),
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, np.save])
def test_every_way_to_store_an_array_gives_its_values(
    bitfold: Bitfold, tmp_path: Path, storage: str, save: Callable[..., None]
) -> None:
    x = STORAGE[storage](samples(70, 3, 4, 5))
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, x)
    y = bitfold.outputs(echo_model(tmp_path, ["n", 3, 4, 5]), path)["y"]
    assert_array_equal(y, x.astype(np.float32), strict=True)


def test_a_large_compressed_array_is_read_whole(bitfold: Bitfold, tmp_path: Path) -> None:
    x = samples(700, 1000).round(1)
    np.savez_compressed(tmp_path / "x.npz", x=x)
    assert_array_equal(
        bitfold.outputs(echo_model(tmp_path, ["n", 1000]), tmp_path / "x.npz")["y"], x
    )


def test_inputs_are_matched_by_name_and_widened(bitfold: Bitfold, tmp_path: Path) -> None:
    model = echo_inputs(tmp_path, {"ids": (["n", 4], np.int64), "a/b": (["n", 2], np.float32)})
    ids = np.arange(12, dtype=np.int32).reshape(3, 4)
    arrays = {"a/b": samples(3, 2), "notes": np.array(["unused", "text"]), "ids": ids}
    outputs = bitfold.outputs(model, save_arrays(tmp_path / "x.npz", **arrays))
    assert_array_equal(outputs["ids_out"], ids.astype(np.int64), strict=True)
    assert_array_equal(outputs["a/b_out"], arrays["a/b"])


@pytest.mark.parametrize("batch", [1, 4, 16])
def test_a_fixed_batch_gives_each_sample_once(bitfold: Bitfold, tmp_path: Path, batch: int) -> None:
    x = samples(10, 3)
    data = save_arrays(tmp_path / "x.npz", x=x)
    assert_array_equal(bitfold.outputs(echo_model(tmp_path, [batch, 3]), data)["y"], x, strict=True)


def test_whole_feeds_carry_states_and_scalars(bitfold: Bitfold, tmp_path: Path) -> None:
    model = echo_inputs(
        tmp_path,
        {"x": (["n", 6], np.float32), "state": ([2, "n", 4], np.float32), "rate": ([], np.int64)},
    )
    feeds = {"x": samples(5, 3, 6), "state": samples(5, 2, 3, 4), "rate": np.arange(5)}
    outputs = bitfold.outputs(model, save_arrays(tmp_path / "x.npz", **feeds))
    for name, array in feeds.items():
        assert_array_equal(outputs[f"{name}_out"], array, strict=True)


def test_a_folder_is_read_in_sorted_order(bitfold: Bitfold, tmp_path: Path) -> None:
    x = samples(100, 3)
    save_arrays(tmp_path / "data/c.npz", x=x[30:])
    save_arrays(tmp_path / "data/a.npz", x=x[:2])
    np.save(tmp_path / "data/b.npy", x[2:30])
    (tmp_path / "data/README.txt").write_text("stray")
    (tmp_path / "data/._a.npz").write_text("stray")
    assert_array_equal(bitfold.outputs(echo_model(tmp_path, ["n", 3]), tmp_path / "data")["y"], x)


def test_samples_of_differing_lengths_give_an_array_each(bitfold: Bitfold, tmp_path: Path) -> None:
    clips = [samples(1, length) for length in (5, 9, 2)]
    for index, clip in enumerate(clips):
        save_arrays(tmp_path / f"data/{index}.npz", x=clip)
    outputs = bitfold.outputs(echo_model(tmp_path, ["n", "time"]), tmp_path / "data")
    assert list(outputs) == ["y/0", "y/1", "y/2"]
    for output, clip in zip(outputs.values(), clips, strict=True):
        assert_array_equal(output, clip, strict=True)


@pytest.mark.parametrize("form", ["int32", "float", "column", "one-hot"])
def test_labels_may_be_saved_in_any_common_form(
    bitfold: Bitfold, tmp_path: Path, form: str
) -> None:
    x = samples(50, 4)
    labels = np.random.default_rng(2).integers(0, 4, 50)
    saved: dict[str, np.ndarray] = {
        "int32": labels.astype(np.int32),
        "float": labels.astype(np.float32),
        "column": labels[:, None].astype(np.uint8),
        "one-hot": np.eye(4)[labels],
    }
    data = save_arrays(tmp_path / "x.npz", images=x, labels=saved[form])
    result = bitfold.json("eval", echo_model(tmp_path, ["n", 4]), "--data", data)
    assert result["accuracy"] == pytest.approx(100 * np.mean(x.argmax(1) == labels))


def test_run_writes_a_valid_archive_or_a_lone_array(bitfold: Bitfold, tmp_path: Path) -> None:
    x = samples(3, 2)
    model, data = echo_model(tmp_path, ["n", 2]), save_arrays(tmp_path / "x.npz", x=x)
    for name in ("y.npy", "y.npz"):
        bitfold("run", model, "--input", data, "-o", tmp_path / name)
    assert_array_equal(np.load(tmp_path / "y.npy"), x, strict=True)
    with zipfile.ZipFile(tmp_path / "y.npz") as archive:
        assert archive.testzip() is None
