"""Small files that ask for much are refused."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from driver import Bitfold
from onnx import TensorProto, helper, numpy_helper
from small_models import port, samples, save_model

node = helper.make_node


def summed(folder: Path, nodes: list[onnx.NodeProto], **constants: object) -> Path:
    """y = x + the greatest element of each node's result."""
    tops = [node("ReduceMax", n.output, [f"top{i}"], keepdims=0) for i, n in enumerate(nodes)]
    total = node("Sum", ["x", *(top.output[0] for top in tops)], ["y"])
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    ports = [port("x", [1])], [port("y", [1])]
    return save_model(folder / "bomb.onnx", [*nodes, *tops, total], *ports, arrays)


def doubling(folder: Path, leaf: onnx.NodeProto, depth: int) -> Path:
    """Each function calls the one before it twice."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("own", 1)]

    def call(level: int, source: str, target: str) -> onnx.NodeProto:
        return node(f"f{level}", [source], [target], domain="own")

    bodies = [[leaf], *([call(i, "x", "h"), call(i, "h", "y")] for i in range(depth))]
    functions = [
        helper.make_function("own", f"f{i}", ["x"], ["y"], body, opsets)
        for i, body in enumerate(bodies)
    ]
    graph = helper.make_graph([call(depth, "x", "y")], "g", [port("x", [1])], [port("y", [1])])
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, functions=functions), folder / "f.onnx"
    )
    return folder / "f.onnx"


def shared_weights(folder: Path) -> Path:
    nodes = [node("MatMul", [f"v{i}", "w"], [f"v{i + 1}"]) for i in range(2000)]
    ports = [port("v0", [1, 512])], [port("v2000", [1, 512])]
    return save_model(folder / "shared.onnx", nodes, *ports, {"w": samples(512, 512)})


ONE = np.ones(1, np.float32)
HUGE = [2**30]
BOMBS: dict[str, tuple[Callable[[Path], Path], str]] = {
    "fill": (lambda f: summed(f, [node("ConstantOfShape", ["n"], ["c"])], n=HUGE), "expand"),
    "expand": (lambda f: summed(f, [node("Expand", ["a", "n"], ["c"])], a=ONE, n=HUGE), "expand"),
    "tile": (lambda f: summed(f, [node("Tile", ["a", "n"], ["c"])], a=ONE, n=HUGE), "expand"),
    "range": (
        lambda f: summed(f, [node("Range", ["a", "n", "a"], ["c"])], a=ONE[0], n=np.float32(2**30)),
        "expand",
    ),
    "elements": (lambda f: summed(f, [node("Expand", ["x", "n"], ["c"])], n=[2**40]), "too large"),
    "axes": (lambda f: summed(f, [node("Expand", ["x", "n"], ["c"])], n=[1] * 33), "32 axes"),
    "nesting": (lambda f: doubling(f, node("Relu", ["x"], ["y"]), 40), "nest"),
    "attributes": (
        lambda f: doubling(f, node("Relu", ["x"], ["y"], note="a" * 2**20), 16),
        "names and attributes",
    ),
    "sharing": (shared_weights, "shared weights"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused(bitfold: Bitfold, tmp_path: Path, name: str) -> None:
    make, cause = BOMBS[name]
    assert cause in bitfold.rejects("bench", make(tmp_path))


def test_many_small_constants_add_up(bitfold: Bitfold, tmp_path: Path) -> None:
    zero = numpy_helper.from_array(np.zeros(1, np.float32))
    nodes = [node("ConstantOfShape", ["n"], [f"c{i}"], value=zero) for i in range(1000)]
    assert "expand" in bitfold.rejects("bench", summed(tmp_path, nodes, n=[2**24]))


def test_external_tensors_may_not_share_bytes_without_end(bitfold: Bitfold, tmp_path: Path) -> None:
    with (tmp_path / "w.bin").open("wb") as sparse:
        sparse.truncate(2**28)
    model = onnx.load(summed(tmp_path, []))
    for i in range(100):
        tensor = model.graph.initializer.add(name=f"w{i}", dims=[2**26], data_type=1)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="w.bin")
    (tmp_path / "bomb.onnx").write_bytes(model.SerializeToString())
    assert "overlap" in bitfold.rejects("inspect", tmp_path / "bomb.onnx")
