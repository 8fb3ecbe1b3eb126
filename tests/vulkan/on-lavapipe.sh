#!/bin/sh
# on-lavapipe.sh PREFIX [--trust-shaders] [--expect TEXT] COMMAND...
# Runs a command on the lavapipe under PREFIX, with that prefix's validation layer and its
# synchronisation checks. Fails if the command does, or if the layer says anything. With
# --expect, fails unless the layer says TEXT. Skips if the prefix lacks either. With
# --trust-shaders the layer does not validate the SPIR-V again for each pipeline, which is slow.
set -eu

prefix=$1
shift
checks_shaders=true
if [ "$1" = --trust-shaders ]; then
    checks_shaders=false
    shift
fi
expected=
if [ "$1" = --expect ]; then
    expected=$2
    shift 2
fi
driver=$(find "$prefix/share/vulkan/icd.d" -name 'lvp_icd*.json' 2>/dev/null | head -n 1)
layer="$prefix/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
if [ -z "$driver" ] || [ ! -e "$layer" ]; then
    echo "skipped: '$prefix' has no lavapipe or no validation layer"
    exit 77
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# A layer outside the system's library path has to be named in full.
library=libVkLayer_khronos_validation.so
if [ -e "$prefix/lib/$library" ]; then
    sed "s|\"$library\"|\"$prefix/lib/$library\"|" "$layer" >"$work/layer.json"
else
    cp "$layer" "$work/layer.json"
fi
{
    echo "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG"
    echo "khronos_validation.report_flags = error,warn"
    if grep -q syncval_shader_accesses_heuristic "$layer"; then
        echo "khronos_validation.validate_sync = true"
        echo "khronos_validation.syncval_shader_accesses_heuristic = true"
        echo "khronos_validation.check_shaders = $checks_shaders"
        $checks_shaders || echo "khronos_validation.message_id_filter = VALIDATION-SETTINGS"
    else
        echo "khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
    fi
} >"$work/vk_layer_settings.txt"

# Compiling shaders takes longer than running them, so lavapipe need not optimise.
export GALLIVM_PERF=nopt
# Nor need the compiler's memory go back to the system after each shader.
export GLIBC_TUNABLES=glibc.malloc.top_pad=67108864:glibc.malloc.trim_threshold=1073741824
# The layer writes to standard output.
status=0
VK_ICD_FILENAMES=$driver VK_DRIVER_FILES=$driver VK_LAYER_PATH=$work VK_LAYER_SETTINGS_PATH=$work \
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation "$@" >"$work/output" || status=$?
cat "$work/output"

if [ -n "$expected" ]; then
    if ! grep -q "$expected" "$work/output"; then
        echo "The validation layer did not report $expected."
        exit 1
    fi
elif grep -q -E 'Validation (Error|Warning)' "$work/output"; then
    echo "The validation layer was not silent."
    exit 1
fi
exit "$status"
