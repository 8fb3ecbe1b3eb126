"""What was built against the headers of release 1.0 works with today's library."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

BIN = Path(os.environ["TENSORYARD_BIN"])
SOURCE = Path(os.environ["TENSORYARD_SOURCE"])
FROZEN = Path(__file__).parent / "1.0" / "tensoryard"


@pytest.mark.parametrize("variant", ["EXACT", "SHORTER", "LONGER"])
def test_a_frozen_plugin_takes_the_products(tmp_path, variant):
    library = BIN.parent / "tests" / "mocks" / f"libfrozen-{variant}.so"
    (tmp_path / "frozen.ini").write_text(f"[plugin]\nname = frozen\nlibrary = {library}\n")
    x, a, b = np.random.default_rng(0).standard_normal((3, 24, 24), dtype=np.float32)
    steps = [
        ("MatMul", ["x", "a"], ["h"]),
        ("Tanh", ["h"], ["s"]),
        ("MatMul", ["s", "b"], ["y"]),
    ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape)] for name in "xy"]
    weights = [numpy_helper.from_array(a, "a"), numpy_helper.from_array(b, "b")]
    graph = helper.make_graph([helper.make_node(*step) for step in steps], "g", *ports, weights)
    onnx.save(helper.make_model(graph), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x)

    def tensoryard(*arguments):
        settings = [f"--set=core.plugin_path={tmp_path}", "--devices=frozen:0,cpu:0", "--json"]
        command = [BIN / "tensoryard", *arguments, *settings]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    listed = tensoryard("devices", "--set=plugin.frozen.product=Renamed")["devices"]
    assert ("frozen:0", "Renamed") in [(entry["name"], entry["product"]) for entry in listed]
    nodes = tensoryard("run", "model.onnx", "--input=x.npy", "--output-dir=.")["plan"]["nodes"]
    assert [set(node["devices"]) for node in nodes] == [{"frozen:0", "cpu:0"}, {"frozen:0"}]
    expected = np.tanh(x @ a) @ b
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), expected, atol=1e-4)


def test_a_frozen_program_runs():
    assert subprocess.check_output([BIN / "frozen-hello"], text=True) == "0 5.5\n"


def test_every_number_keeps_its_value(tmp_path):
    """Debug information holds no macro, and no enumeration that is not a type of some field."""
    includes = "".join(f"#include <tensoryard/{path.name}>\n" for path in FROZEN.glob("*.h"))
    expand = ["cc", "-E", "-P", "-x", "c", "-I", FROZEN.parent, "-"]
    text = subprocess.check_output(expand, input=includes, text=True)
    names = set(re.findall(r"\bTY_\w+", text)) - {"TY_ABI_VERSION"}
    names |= {"TY_FOREVER", "TY_MAX_ELEMENTS", "TY_PACKING_TRANSPOSABLE"}
    lines = [f'printf("{name} %llu\\n", (unsigned long long){name});' for name in sorted(names)]
    headers = " ".join(path.read_text() for path in FROZEN.glob("*.h"))
    lines += [f"puts({name});" for name in re.findall(r"#define (TY_EXTENSION_\w+)", headers)]
    program = f"#include <stdio.h>\n{includes}int main(void) {{{''.join(lines)}}}"

    def values(*folders):
        command = [
            "cc",
            "-x",
            "c",
            "-",
            *(f"-I{folder}" for folder in folders),
            "-o",
            tmp_path / "a",
        ]
        subprocess.run(command, input=program, text=True, check=True)
        return subprocess.check_output([tmp_path / "a"], text=True).splitlines()

    assert len(names) > 150
    today = (SOURCE / part / "include" for part in ("sdk", "core", "core/onnx"))
    assert values(*today) == values(FROZEN.parent)
