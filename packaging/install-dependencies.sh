#!/bin/sh
# Installs the Debian or Ubuntu packages that are missing, as root or through sudo.
#   install-dependencies.sh [build|test|lint|packages]
# Each set includes build, and lint includes test.
# The CUDA toolkit is not among them: the CUDA plugin is built wherever one is found.
set -eu

build="gcc g++ libc6-dev cmake make ninja-build pkg-config libinih-dev
       libnanopb-dev nanopb protobuf-compiler python3-protobuf libonnx-dev
       libvulkan-dev libvulkan1 glslc libopenmpi-dev openmpi-bin libpcre2-dev
       libamdhip64-dev clang-19 lld-19"
test="libcmocka-dev libblas-dev python3 python3-venv ca-certificates mesa-vulkan-drivers
      vulkan-validationlayers zsh"
# For the CPU plugin's NEON kernels.
[ "$(uname -m)" != x86_64 ] || test="$test gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"
lint="git clang-format clang-tidy shellcheck abigail-tools"
packages="git libcmocka-dev ca-certificates build-essential debhelper fakeroot lintian debootstrap rpm
          makepkg pacman-package-manager libarchive-tools mpi-default-dev"

case "${1:-build}" in
build) wanted="$build" ;;
test) wanted="$build $test" ;;
lint) wanted="$build $test $lint" ;;
packages) wanted="$build $packages" ;;
*)
    echo "Usage: $0 [build|test|lint|packages]" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. What these packages hold is needed:" >&2
    echo "$wanted" | xargs >&2
    exit 0
fi

missing=""
for package in $wanted; do
    if ! dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
        grep -qx installed; then
        missing="$missing $package"
    fi
done
[ -n "$missing" ] || exit 0

as_root=""
if [ "$(id -u)" -ne 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "There is no sudo. As root, run: apt-get install$missing" >&2
        exit 1
    fi
    as_root=sudo
fi

echo "Installing:$missing" >&2
$as_root apt-get update -qq >&2 || echo "Some package lists could not be refreshed." >&2

# Older releases have no glslc. They get every plugin but Vulkan's.
if ! apt-cache show glslc >/dev/null 2>&1; then
    echo "This release has no glslc, so the Vulkan plugin is left out." >&2
    missing=$(echo "$missing" | sed 's/ glslc//')
fi
if ! apt-cache show libamdhip64-dev >/dev/null 2>&1 || ! apt-cache show clang-19 >/dev/null 2>&1; then
    echo "This release has no HIP headers or no clang-19, so the HIP plugin is left out." >&2
    missing=$(echo "$missing" | sed -E 's/ (libamdhip64-dev|clang-19|lld-19)//g')
fi
# shellcheck disable=SC2086 # one word for each package
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
    -o DPkg::Lock::Timeout=300 $missing >&2
