#!/usr/bin/env bash
# Compares both libraries and the plugin ABI with release 1.0's, which lie in the folder 1.0.
#   compare.sh BUILD_FOLDER            of a build with tests and debug information
#   compare.sh BUILD_FOLDER --freeze   writes that folder instead, from the build and the headers
set -euo pipefail
build="$(realpath "$1")"
cd "$(dirname "$0")"
root="$(realpath ../..)"

headers="$(mktemp -d)"
trap 'rm -rf "$headers"' EXIT
cp "$root"/{sdk,core,core/onnx}/include/tensoryard/*.h "$headers"

status=0
for library in "$build"/lib*/libtensoryard{,-onnx}.so "$build/tests/mocks/libplugin-abi.so"; do
    name="$(basename "$library" .so)"
    abidw --suppressions handles.abignore --drop-undefined-syms --no-corpus-path \
        --no-comp-dir-path --short-locs --no-show-locs --no-elf-needed --no-architecture \
        --no-parameter-names --exported-interfaces-only --out-file "$headers/$name.abi" "$library"
    if ! grep -q "<class-decl name='ty_error' size" "$headers/$name.abi"; then
        echo "$library has no debug information." >&2
        exit 1
    fi
    if [[ ${2:-} == --freeze ]]; then
        cp "$headers/$name.abi" 1.0
        cp "$headers"/*.h 1.0/tensoryard
    else
        python3 trim_growth.py "1.0/$name.abi" "$headers/$name.abi"
        abidiff --no-default-suppression --no-added-syms "1.0/$name.abi" "$headers/$name.abi" || status=1
    fi
done
exit "$status"
