"""Runs the command line, and ONNX Runtime as its oracle."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

REPOSITORY = Path(__file__).resolve().parents[2]

Environment = Mapping[str, str] | None


@dataclass(frozen=True)
class Bitfold:
    binary: Path
    # The command that starts it, such as mpirun with its options.
    launcher: tuple[str, ...] = ()

    def __call__(
        self, *args: object, code: int = 0, env: Environment = None
    ) -> subprocess.CompletedProcess[str]:
        """Run it, and check the exit code. Output that is not UTF-8 fails the test."""
        result = subprocess.run(
            [*self.launcher, self.binary, *map(str, args)],
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, **(env or {})},
            timeout=300,
            check=False,
        )
        assert result.returncode == code, result.stderr
        return result

    def json(self, *args: object, code: int = 0, env: Environment = None) -> dict[str, Any]:
        """Run it with --json, and give the one object that it prints."""
        printed = json.loads(self(*args, "--json", code=code, env=env).stdout)
        assert isinstance(printed, dict)
        assert ("error" in printed) == (code != 0)
        return printed

    def rejects(self, *args: object, env: Environment = None) -> str:
        """Check that it exits with code 2, and give the message."""
        return str(self.json(*args, code=2, env=env)["error"])

    def outputs(
        self, model: Path, data: Path, *args: object, env: Environment = None
    ) -> dict[str, np.ndarray]:
        """The arrays that `bitfold run -o` writes."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "outputs.npz"
            self("run", model, "--input", data, "-o", path, *args, env=env)
            with np.load(path) as archive:
                return dict(archive)


def onnxruntime_outputs(model: Path, feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What ONNX Runtime gives for the graph as it is written, with no rewriting."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(feed)), strict=True))
