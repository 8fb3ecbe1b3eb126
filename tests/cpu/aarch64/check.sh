#!/bin/sh
# Cross-compiles the CPU plugin, and checks its NEON kernels under qemu.
#   check.sh BUILD_FOLDER [CMAKE_ARGUMENT]...
set -eu

compiler=aarch64-linux-gnu-gcc
for tool in $compiler qemu-aarch64; do
    if ! command -v "$tool" >/dev/null; then
        echo "Skipped: there is no $tool."
        exit 77
    fi
done

build="$1"
shift
cmake -S "$(dirname "$0")" -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=$compiler "$@"
cmake --build "$build" --parallel 2
QEMU_LD_PREFIX="$(dirname "$($compiler -print-file-name=ld-linux-aarch64.so.1)")/.."
export QEMU_LD_PREFIX

# check PROCESSOR ISA ARGUMENT...: the plugin must choose that instruction set by itself.
check() {
    processor="$1"
    isa="$2"
    shift 2
    qemu-aarch64 -cpu "$processor" "$build/bin/tensoryard-check" \
        "$build/lib/tensoryard/plugins/libtensoryard-cpu.so" "$@" >"$build/log" || true
    cat "$build/log"
    grep -qE "\($isa, .*: [1-9][0-9]* passed, 0 failed" "$build/log"
}

check cortex-a53 neon --skip ^contract
check neoverse-n1 neon-dot --only ' q4_' --only ' q5_' --only ' q6_' --only ' q8_'
