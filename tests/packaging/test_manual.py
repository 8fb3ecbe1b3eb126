"""The manual pages, the completion and the default settings say what the programs do."""

import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

PACKAGING = Path(os.environ["TENSORYARD_SOURCE"], "packaging")
BIN = Path(os.environ["TENSORYARD_BIN"])
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"}
OPTION = r"--[a-z][a-z-]*"


def run(*command):
    return subprocess.check_output(list(map(str, command)), text=True, env=ENVIRONMENT)


def page(name):
    return (PACKAGING / "man" / name).read_text().replace("\\-", "-")


def settings(*arguments):
    listed = json.loads(run("tensoryard", "config", "--json", *arguments))["settings"]
    return [entry for entry in listed if entry["section"] in ("core", "plan")]


@pytest.mark.parametrize("program", ["tensoryard", "tensoryard-check", "tensoryard-llm"])
def test_a_page_has_the_programs_commands_and_options(program):
    if not (BIN / program).exists():
        pytest.skip(f"{program} is not built")
    usage = run(program, "--help")
    for command in re.findall(r"^  ([a-z]+) ", usage, re.M):
        assert f".B {command}\n" in page(f"{program}.1")
        usage += run(program, command, "--help")
    assert set(re.findall(OPTION, page(f"{program}.1"))) == set(re.findall(OPTION, usage))


def test_the_default_file_and_its_page_have_every_key_at_its_default(tmp_path):
    text = (PACKAGING / "tensoryard.ini").read_text()
    (tmp_path / "all.ini").write_text(re.sub(r"^#", "", text, flags=re.M))
    defaults = settings("--config", PACKAGING / "tensoryard.ini")
    assert defaults == settings()
    for default, given in zip(defaults, settings("--config", tmp_path / "all.ini"), strict=True):
        key, value = default["key"], default["value"]
        assert given["value"] == value and f"#{key} = {value}".strip() + "\n" in text
        assert (f'.BR {key} " = {value}"' if value else f".B {key}\n") in page("tensoryard.ini.5")


@pytest.mark.parametrize(
    "line, expected",
    [
        ("tensoryard d", ["devices", "doctor"]),
        ("tensoryard bench model.onnx --r", ["--rtol", "--runs"]),
        ("tensoryard run --precision b", ["bf16"]),
        ("tensoryard run --devices c", ["cpu:0"]),
        ("tensoryard run --devices cuda:0,cpu:", ["0"]),
        ("tensoryard plan --set core.fa", ["core.fallback="]),
        ("tensoryard-check --ti", ["--timeout"]),
        ("tensoryard run --precision=b", ["bf16"]),
        ("tensoryard-check plugin.so --set core.", []),
        ("tensoryard run ", []),
    ],
)
def test_bash_completes(line, expected):
    script = (
        'source "$1"; COMP_LINE=$2 COMP_POINT=${#2}; _tensoryard "${2%% *}"; echo "${COMPREPLY[@]}"'
    )
    offered = run(
        "bash", "-c", script, "-", PACKAGING / "completion" / "tensoryard.sh", line
    ).split()
    # A machine with an NVIDIA GPU has more devices that start so.
    assert sorted(word for word in offered if not word.startswith("cuda")) == expected


@pytest.mark.skipif(shutil.which("zsh") is None, reason="zsh is not installed")
def test_zsh_completes(tmp_path):
    """Types each line and a tab into a terminal, and then a key that saves the line."""
    endings = {
        "tensoryard do": "ctor ",
        "tensoryard bench model.onnx --ru": "ns ",
        "tensoryard run --precision b": "f16 ",
        "tensoryard run --precision=b": "f16 ",
        "tensoryard run --devices cuda:0,cp": "u:0",
        "tensoryard plan --set core.fa": "llback=",
        "tensoryard plan --set=device.cpu:0.mem": "ory=",
        "tensoryard run --input x=sev": "en.npy ",
        "tensoryard run --input=x=sev": "en.npy ",
        "tensoryard-check --h": "elp ",
        "~/bin/tensoryard-check --ti": "meout ",
    }
    (tmp_path / "seven.npy").touch()
    (tmp_path / "bin").symlink_to(BIN)
    (tmp_path / ".zshrc").write_text(f"""
        fpath=("{PACKAGING / "completion"}" $fpath)
        autoload -U compinit && compinit -u -D
        save() {{ print -r -- "${{BUFFER%,}}" >>lines; BUFFER= }}
        zle -N save && bindkey -e && bindkey % save""")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, "".join(f"{line}\t%" for line in endings).encode() + b"exit\n")
    home = {"HOME": str(tmp_path), "ZDOTDIR": str(tmp_path), "TERM": "dumb"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    subprocess.run(
        ["zsh", "-d", "-i"],
        cwd=tmp_path,
        env=ENVIRONMENT | home,
        start_new_session=True,
        timeout=60,
        **streams,
    )
    os.close(keyboard)
    os.close(terminal)
    lines = (tmp_path / "lines").read_text().splitlines()
    assert lines == [line + ending for line, ending in endings.items()]
