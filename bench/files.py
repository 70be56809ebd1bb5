"""What a cache needs of files: a home, a digest, and writes that finish or leave nothing."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]


@cache
def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial.{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path | None, value: object) -> None:
    """With no path it writes nothing."""
    if path:
        with atomically(path) as partial:
            partial.write_text(json.dumps(value, indent=1) + "\n")
