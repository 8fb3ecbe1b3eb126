"""The installed template, built and dropped into an install as a vendor would do it."""

import json
import subprocess

import numpy as np
import onnxruntime
import pytest
from shell import run


@pytest.fixture(scope="module")
def plugin(prefix, tmp_path_factory):
    probe = subprocess.run(["cc", "-E", "-"], input=b"#include <cblas.h>", capture_output=True)
    if probe.returncode != 0:
        pytest.exit("skipped: there is no cblas.h", returncode=77)
    build = tmp_path_factory.mktemp("template")
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DCMAKE_C_FLAGS=-Wall -Wextra -Wconversion -Werror",
    ]
    run("cmake", "-S", prefix / "share" / "tensoryard" / "template", "-B", build, *options)
    run("cmake", "--build", build)
    run("cmake", "--install", build)
    return next(prefix.glob("**/tensoryard/plugins/libtensoryard-blas.so"))


def test_it_passes_the_check(prefix, plugin):
    checks = json.loads(run(prefix / "bin" / "tensoryard-check", plugin, "--json"))["checks"]
    # A plugin that declined everything would fail nothing.
    passed = [entry["name"] for entry in checks if entry["verdict"] == "passed"]
    assert sum(name.startswith("matmul") for name in passed) >= 10
    assert "contract vendor ops" in passed


def test_it_takes_minilms_products_and_the_cpu_runs_the_rest(prefix, plugin, minilm, tmp_path):
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 8))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    arguments = ["--devices", "blas:0,cpu:0", "--output-dir", tmp_path, "--json"]
    for name, value in inputs.items():
        np.save(tmp_path / f"{name}.npy", value)
        arguments += ["--input", f"{name}={tmp_path}/{name}.npy"]
    nodes = json.loads(run(prefix / "bin" / "tensoryard", "run", minilm, *arguments))["plan"][
        "nodes"
    ]
    products = [node for node in nodes if node["op"] == "matmul"]
    assert len(products) >= 24 and all("blas:0" in node["devices"] for node in products)
    assert any(node["devices"] == ["cpu:0"] for node in nodes)
    expected = onnxruntime.InferenceSession(minilm).run(None, inputs)[0]
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, atol=1e-4)
