"""An install, as a program's author and a packager meet it. packaging/check.sh goes further."""

import os
import re
import shutil
from pathlib import Path

import pytest
from shell import run

SOURCE = Path(os.environ["TENSORYARD_SOURCE"])
BUILD = Path(os.environ["TENSORYARD_BIN"]).parent
HELLO = SOURCE / "examples" / "hello"
WARNINGS = ["-Wall", "-Wextra", "-pedantic-errors", "-Werror"]


def library_folder(prefix):
    return next(prefix.rglob("libtensoryard.so")).parent


def pkg_config(prefix, *arguments):
    path = {"PKG_CONFIG_PATH": str(library_folder(prefix) / "pkgconfig")}
    return run("pkg-config", *arguments, env={**os.environ, **path}).split()


def test_hello_builds_with_find_package(prefix, tmp_path):
    copy = shutil.copytree(HELLO, tmp_path / "hello")
    run("cmake", "-S", copy, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "tensoryard-hello") == "0 5.5\n"


def test_hello_builds_with_pkg_config(prefix, tmp_path):
    flags = pkg_config(prefix, "--cflags", "--libs", "tensoryard-onnx")
    run(
        "cc",
        HELLO / "hello.c",
        *flags,
        f"-Wl,-rpath,{library_folder(prefix)}",
        "-o",
        tmp_path / "a",
    )
    assert run(tmp_path / "a") == "0 5.5\n"
    assert Path(*pkg_config(prefix, "--variable=plugindir", "tensoryard"), "cpu.ini").exists()


def test_a_plugin_builds_alone_and_is_installed_beside_the_others(prefix, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_BUILD_TYPE=Debug"]
    run("cmake", "-S", SOURCE, "-B", tmp_path, "-DTENSORYARD_ONLY_PLUGIN=sim", *options)
    run("cmake", "--build", tmp_path)
    assert f"{SOURCE}/sdk" not in (tmp_path / "compile_commands.json").read_text()
    run("cmake", "--install", tmp_path)
    assert "sim:a" in run(prefix / "bin" / "tensoryard", "devices", "--set=device.sim:a.memory=1g")


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99", "c++ -x c++ -std=c++11"])
def test_every_header_compiles_by_itself(prefix, compiler):
    headers = sorted((prefix / "include" / "tensoryard").glob("*.h"))
    assert {"tensoryard.h", "plugin.h", "onnx.h"} <= {header.name for header in headers}
    # The kit's threads and clock are POSIX, which a strict C hides.
    flags = [*WARNINGS, "-D_POSIX_C_SOURCE=200809L", "-fsyntax-only", "-I", prefix / "include"]
    run(*compiler.split(), *flags, *headers)


@pytest.mark.parametrize("name, folder", [("tensoryard", "core"), ("tensoryard-onnx", "core/onnx")])
def test_a_library_exports_what_its_headers_declare_with_versions(prefix, name, folder):
    text = " ".join(path.read_text() for path in (SOURCE / folder / "include").rglob("*.h"))
    declared = set(re.findall(r"TY_EXPORT [^;(]*?\b(ty_\w+)\s*\(", text))
    library = library_folder(prefix) / f"lib{name}.so"
    symbols = [line.split() for line in run("nm", "-D", "--defined-only", library).splitlines()]
    exported = [symbol.split("@@") for _, kind, symbol in symbols if kind != "A"]
    assert declared and {parts[0] for parts in exported} == declared
    assert all(parts[1].startswith("TENSORYARD_1.") for parts in exported)
    assert f"[lib{name}.so.1]" in run("readelf", "-d", library)


def test_a_plugin_exports_only_its_entries():
    plugins = list(Path(os.environ["TENSORYARD_PLUGINS"]).glob("*.so"))
    assert plugins
    for plugin in plugins:
        names = set(run("nm", "-D", "--defined-only", "-j", plugin).split())
        assert names == {"ty_plugin_entry"}, plugin


def test_the_library_is_under_500_kb(prefix, tmp_path):
    if "CMAKE_BUILD_TYPE:STRING=Release" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("the limit is for a release build")
    run("strip", "-o", tmp_path / "stripped", library_folder(prefix) / "libtensoryard.so")
    assert (tmp_path / "stripped").stat().st_size < 500_000


def test_every_package_has_the_programs_version(prefix):
    version = run(prefix / "bin" / "tensoryard", "--version").split()[1]
    assert pkg_config(prefix, "--modversion", "tensoryard") == [version]
    header = (prefix / "include" / "tensoryard" / "types.h").read_text()
    assert re.findall(r"#define TY_VERSION_M\w+ (\d+)", header) == version.split(".")[:2]
    for name, pattern in {
        "debian/changelog": r"\Atensoryard \((.*)-",
        "rpm/tensoryard.spec": r"Version: +(.*)",
        "arch/PKGBUILD": r"pkgver=(.*)",
    }.items():
        assert re.search(pattern, (SOURCE / "packaging" / name).read_text())[1] == version
