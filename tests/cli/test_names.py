"""Names from a model stay text, wherever they are shown."""

import json
import re
import unicodedata

import numpy as np
import pytest
from command import answer, save_model, settings, tensoryard
from onnx import TensorProto, helper

NAMES = {
    "quotes": 'a"]; b -> c [label="\\',
    "escapes": "\x1b[2J\x1b]0;title\x07\x9b2J\r\b",
    "lines": "a\ntensoryard: error: b\u2028c",
    "direction": "a\u202eb\u2066c",
    "paths": "../../escaped=/etc/x",
    "formats": "%s%n%999999d{0}\\N\\G&#27;<b>",
    "other scripts": "层/слой/🙂",
    "long": "é" * 30_000,
    "not UTF-8": "@@@@",
}
DOT_TEXT = r'"(?:[^"\\\n]|\\["\\n])*"'
DOT_LINE = re.compile(rf"  n\d+ (-> n\d+ ?)?(\[(\w+=({DOT_TEXT}|\w+)(, )?)+\])?;|  n\d+ -> n\d+;")


def assert_inert(text):
    """The command's text is decoded strictly, so it is valid UTF-8 too."""
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Zl")]


@pytest.mark.parametrize("kind", NAMES)
def test_a_name_cannot_act(tmp_path, kind, monkeypatch):
    name = NAMES[kind]
    folder = tmp_path / "a" / "b"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    nodes = [
        helper.make_node("Relu", [name], [name + "r"], name=name),
        helper.make_node("Softmax", [name + "r"], [name + "y"], name=name),
    ]
    ports = [(port, TensorProto.FLOAT, [name[:99]]) for port in (name, name + "y")]
    model = save_model(folder / "m.onnx", nodes, ports[:1], ports[1:])
    model.write_bytes(model.read_bytes().replace(b"@@@@", b"\xff\xc0\xed\xa0"))
    np.save("x.npy", np.ones(4, np.float32))
    # A transfer and a warning name it too.
    devices = ["--devices", "sim:a", *settings("device.sim:a.unsupported_ops=softmax,reduce")]
    run = ["run", model, "--input", "x.npy", "--output-dir", "out", *devices]

    shown = answer(*run, "--trace", "trace.json")["outputs"][0]["name"]
    assert shown == name.replace("@", "\ufffd") + "y"
    assert json.loads((folder / "trace.json").read_text())
    for result in (
        tensoryard(*run),
        tensoryard("run", model, status=2),
        tensoryard("plan", model, "--dot", "plan.dot", *devices),
    ):
        assert_inert(result.stdout + result.stderr)
        assert not re.search("^tensoryard: error: b", result.stdout + result.stderr, re.MULTILINE)
    assert answer("run", model, status=2)["exit_status"] == 2

    dot = (folder / "plan.dot").read_text()
    assert_inert(dot)
    assert [bool(DOT_LINE.fullmatch(line)) for line in dot.splitlines()[2:-1]] == [True] * 3
    files = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"m.onnx", "x.npy", "output_0.npy", "trace.json", "plan.dot"}
