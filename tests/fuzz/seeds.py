"""Writes the files that the fuzzers start from, into a folder for each."""

import gzip
import io
import itertools
import struct
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

MOST_BYTES = 4096


def onnx_seeds() -> Iterator[bytes]:
    """ONNX's own node tests, also with their inputs as constants, so that folding runs them."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        yield case.model.SerializeToString()
        for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                case.model.graph.initializer.append(
                    numpy_helper.from_array(np.asarray(value), port.name)
                )
        yield case.model.SerializeToString()


def npy_seeds() -> Iterator[bytes]:
    dtypes = ["<f4", ">f8", "<f2", "<i8", ">i2", "|u1", "|b1"]
    for dtype, shape, order, version in itertools.product(dtypes, [(), (2, 3, 2)], "CF", [1, 2]):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order), (version, 0))
        yield file.getvalue()


def idx_seeds() -> Iterator[bytes]:
    labels = struct.pack(">2I", 0x801, 2) + bytes([0, 1])
    images = struct.pack(">4I", 0x803, 2, 3, 3) + bytes(range(18))
    for pack in (bytes, lambda content: gzip.compress(content, mtime=0)):
        yield bytes([len(pack(labels))]) + pack(labels) + pack(images)


def main() -> None:
    for name, seeds in {"onnx": onnx_seeds, "npy": npy_seeds, "idx": idx_seeds}.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            if len(seed) <= MOST_BYTES:
                (folder / f"seed{number}").write_bytes(seed)


if __name__ == "__main__":
    main()
