import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin.
sys.path.append(str(Path(__file__).parents[1] / "bench"))


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu:0", help="for test_backend.py and test_pretrained.py")


@pytest.fixture(scope="session")
def on_device(request):
    """The flags that keep all work on the device under test."""
    return ["--devices", request.config.getoption("device"), "--set", "core.fallback=forbid"]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")
