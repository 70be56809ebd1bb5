"""Fixtures for tests that drive the command line. BITFOLD names the binary."""

import os
from pathlib import Path

import pytest
from driver import REPOSITORY, Bitfold


@pytest.fixture(scope="session")
def bitfold() -> Bitfold:
    binary = Path(os.environ.get("BITFOLD", REPOSITORY / "build/release/bitfold")).resolve()
    if not binary.is_file():
        pytest.exit(f"{binary} does not exist: build it, or set BITFOLD", returncode=2)
    return Bitfold(binary)


@pytest.fixture(scope="session")
def demo() -> Path:
    """The folder of the Fashion-MNIST model, model.onnx, and its IDX files, data/."""
    return REPOSITORY / "examples/fashion_mnist"


@pytest.fixture(scope="session")
def shared() -> Path:
    """The large models and data that may lie beside the checkout."""
    folder = REPOSITORY.parent / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("needs ../shared beside the checkout")
    return folder
