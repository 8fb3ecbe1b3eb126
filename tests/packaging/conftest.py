import os
from pathlib import Path

import pytest
from shell import run

BUILD = Path(os.environ["TENSORYARD_BIN"]).parent


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged under DESTDIR, and then moved."""
    folder = tmp_path_factory.mktemp("install")
    for component in ("library", "development", "tools", "cpu"):
        install = ["cmake", "--install", BUILD, "--prefix", "/first", "--component", component]
        run(*install, env={**os.environ, "DESTDIR": str(folder)})
    return (folder / "first").rename(folder / "moved")
