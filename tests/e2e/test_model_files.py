"""Files as the onnx package writes them: each way to store a tensor, and what must be refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from driver import Bitfold
from onnx import TensorProto, helper, numpy_helper
from small_models import classifier, port, samples, save_arrays

X = np.arange(5, dtype=np.float32)


def adder(weights: TensorProto, *nodes: onnx.NodeProto) -> onnx.ModelProto:
    """y = x + float(w), then the given nodes; the last one's result is the output."""
    steps = [
        helper.make_node("Cast", ["w"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["x", "floats"], ["y"]),
        *nodes,
    ]
    result = port(steps[-1].output[0], [1, 5])
    graph = helper.make_graph(steps, "adder", [port("x", [1, 5])], [result], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def write(model: onnx.ModelProto, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "x.npy", X[None])
    return folder / "model.onnx"


def weights_seen(bitfold: Bitfold, path: Path) -> list[float]:
    return list(bitfold.outputs(path, path.with_name("x.npy"))["y"][0] - X)


def external(**entries: object) -> onnx.ModelProto:
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[5])
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    return adder(weights)


SIGNED = ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT4", "INT8", "INT16", "INT32", "INT64"]
UNSIGNED = ["UINT4", "UINT8", "UINT16", "UINT32", "UINT64"]
STORED = {
    **dict.fromkeys(SIGNED, (-8, -1, 0, 3, 7)),
    **dict.fromkeys(UNSIGNED, (0, 1, 8, 9, 15)),
    "BOOL": (1, 0, 0, 1, 1),
}


@pytest.mark.parametrize("raw", [False, True], ids=["typed", "raw"])
@pytest.mark.parametrize("name", STORED)
def test_reads_each_type(bitfold: Bitfold, tmp_path: Path, name: str, raw: bool) -> None:
    weights = helper.make_tensor("w", getattr(TensorProto, name), [5], STORED[name])
    if raw:
        weights = numpy_helper.from_array(numpy_helper.to_array(weights), "w")
    assert weights_seen(bitfold, write(adder(weights), tmp_path)) == list(STORED[name])


def test_an_initializer_listed_as_an_input_is_not_asked_for(
    bitfold: Bitfold, tmp_path: Path
) -> None:
    model = adder(numpy_helper.from_array(X, "w"))
    model.graph.input.append(port("w", [5]))
    assert weights_seen(bitfold, write(model, tmp_path)) == list(X)


@pytest.mark.parametrize("raw", [False, True], ids=["typed", "raw"])
def test_a_tensor_must_fill_its_shape(bitfold: Bitfold, tmp_path: Path, raw: bool) -> None:
    weights = helper.make_tensor("w", TensorProto.FLOAT, [4], X[:4], raw=raw)
    weights.dims[0] = 5
    message = bitfold.rejects("inspect", write(adder(weights), tmp_path))
    assert "model.onnx: tensor 'w': float32[5] takes 20 bytes, but 16" in message


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_reads_external_data(bitfold: Bitfold, tmp_path: Path, offset: int) -> None:
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(bytes(offset) + X.tobytes() + b"more")
    path = write(external(location="data/w.bin", offset=offset, length=20), tmp_path)
    assert weights_seen(bitfold, path) == list(X)


def test_reads_external_data_past_4_gb(bitfold: Bitfold, tmp_path: Path) -> None:
    with (tmp_path / "w.bin").open("wb") as sparse:
        sparse.seek(2**32 + 64)
        sparse.write(X.tobytes())
    path = write(external(location="w.bin", offset=2**32 + 64), tmp_path)
    assert weights_seen(bitfold, path) == list(X)


def test_quantize_keeps_the_interface_and_what_the_model_says_of_itself(
    bitfold: Bitfold, tmp_path: Path
) -> None:
    model = onnx.load(classifier(tmp_path))
    model.doc_string, model.domain, model.model_version = "Größe", "org.example", 2**40 + 7
    model.graph.doc_string, model.graph.input[0].doc_string = "a graph", "an image"
    model.graph.input.append(port("unused:0", ["batch", "length"], np.int32))
    helper.set_model_props(model, {"classes": "a,b,c,d,e", "empty": ""})
    onnx.save(model, tmp_path / "said.onnx", save_as_external_data=True, size_threshold=0)
    data = {"x": samples(16, 3, 8, 8), "unused:0": np.ones((16, 2), np.int64)}
    line = ["--data", save_arrays(tmp_path / "data.npz", **data), "-o", tmp_path / "int8.onnx"]
    bitfold("quantize", tmp_path / "said.onnx", *line)

    result = onnx.load(tmp_path / "int8.onnx")
    onnx.checker.check_model(result)
    for field in ("doc_string", "domain", "model_version"):
        assert getattr(result, field) == getattr(model, field)
    for field in ("name", "doc_string", "input", "output"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    others = [entry for entry in result.metadata_props if not entry.key.startswith("bitfold.")]
    assert others == list(model.metadata_props)


def test_reads_a_model_and_data_that_a_cache_has_linked(bitfold: Bitfold, tmp_path: Path) -> None:
    blob = write(external(location="w.bin"), tmp_path / "blobs")
    blob.with_name("1234").write_bytes(X.tobytes())
    (tmp_path / "snapshot").mkdir()
    for link, target in {"model.onnx": "model.onnx", "x.npy": "x.npy", "w.bin": "1234"}.items():
        (tmp_path / "snapshot" / link).symlink_to(blob.with_name(target))
    assert weights_seen(bitfold, tmp_path / "snapshot/model.onnx") == list(X)


@pytest.mark.parametrize("location", ["../w.bin", "{folder}/w.bin", "link.bin"])
def test_external_data_must_be_in_the_models_folder(
    bitfold: Bitfold, tmp_path: Path, location: str
) -> None:
    (tmp_path / "w.bin").write_bytes(X.tobytes())
    path = write(external(location=location.format(folder=tmp_path)), tmp_path / "model")
    path.with_name("link.bin").symlink_to(tmp_path / "w.bin")
    assert "outside the model's folder" in bitfold.rejects("inspect", path)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent.bin"}, "absent.bin"),
        ({"location": "w.bin", "offset": 4}, "truncated"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "truncated"),
        ({"location": "w.bin", "offset": -4}, "not a byte count"),
        ({"location": "w.bin", "length": 16}, "takes 20 bytes"),
        ({}, "no location"),
    ],
)
def test_broken_external_data_is_explained(
    bitfold: Bitfold, tmp_path: Path, entries: dict[str, object], cause: str
) -> None:
    (tmp_path / "w.bin").write_bytes(X.tobytes())
    assert cause in bitfold.rejects("inspect", write(external(**entries), tmp_path))
