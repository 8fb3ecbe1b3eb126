#!/usr/bin/env bash
# Builds the last commit's packages, and uses them as their users would. For Debian, as root.
#   check.sh [STEP]...     by default: deb root rpm arch plugins fetch readme
# CHECK_FOLDER names where it works and leaves the packages, by default build-packages. The packages'
# own tests run with CHECK_TESTS=1.
set -euo pipefail
repository="$(cd "$(dirname "$0")/.." && pwd)"
work="${CHECK_FOLDER:-$repository/build-packages}"
version="$(sed -nE 's/^project\(Tensoryard VERSION ([0-9.]+).*/\1/p' "$repository/CMakeLists.txt")"
name="tensoryard-$version"
tests="${CHECK_TESTS:-}"
plugins="hip mpi vulkan"
! command -v nvcc >/dev/null || plugins="cuda $plugins"
accelerators='cuda|nvidia|hip|rocm|vulkan|mpi'

fail() {
    echo "check.sh: $*" >&2
    exit 1
}

# Fails unless the text on standard input has a line that matches, or with `lacks`, has none.
has() { grep -E -- "$1" >/dev/null || fail "${2:-the output} has nothing like $1"; }
lacks() { ! grep -Ei -- "$1" || fail "${2:-the output} should have nothing like $1"; }

start() {
    rm -rf "${work:?}/$1"
    mkdir -p "$work/$1"
    cd "$work/$1"
    git -C "$repository" archive --prefix="$name/" --output="$PWD/$name.tar.gz" HEAD
}

# The same questions for each format. `files PART` and `needs PART` read one package.
check_contents() {
    files library | has '/libtensoryard\.so\.1$' "the library"
    files library | has '/tensoryard-probe$' "the library"
    files library | lacks '/plugins/.|/include/' "the library"
    needs library | has tensoryard-plugin-cpu "the library's dependencies"
    for part in library tools plugin-cpu; do
        needs "$part" | lacks "$accelerators" "$part's dependencies"
    done
    for file in bin/tensoryard etc/tensoryard/tensoryard.ini man1/tensoryard.1 \
        man5/tensoryard.ini.5 completions/tensoryard _tensoryard; do
        files tools | has "(^|/)$file(\.gz)?$" "the tools"
    done
    for file in tensoryard.h plugin.h tensoryard.pc TensoryardConfig.cmake libtensoryard.so \
        libtensoryard-sdk.a bin/tensoryard-check template/blas.c; do
        files development | has "/$file$" "the development files"
    done
    files llm | has 'bin/tensoryard-llm$' tensoryard-llm
    for plugin in cpu sim $plugins; do
        [[ $(files "plugin-$plugin" | grep -cE "/plugins/(libtensoryard-)?$plugin\.(so|ini)$") == 2 ]] ||
            fail "the $plugin plugin's package lacks its library or its manifest"
    done
    for plugin in $plugins; do
        needs "plugin-$plugin" | has "${plugin/cuda/cuda|nvidia}" "the $plugin plugin's dependencies"
    done
}

step_deb() {
    start deb
    tar xf "$name.tar.gz"
    mv "$name.tar.gz" "tensoryard_$version.orig.tar.gz"
    cp -r "$name/packaging/debian" "$name"
    # Debian 12's CUDA toolkit is too old, so one from elsewhere is not held against the build.
    (cd "$name" && DEB_BUILD_OPTIONS="$([[ $tests ]] || echo nocheck)" \
        DEB_BUILD_PROFILES="$([[ $plugins != cuda* ]] || echo pkg.tensoryard.cuda)" \
        dpkg-buildpackage --no-sign --no-check-builddeps)
    lintian --allow-root --fail-on error ./*.changes
    package() {
        local -A names=([library]=libtensoryard1 [tools]=tensoryard [development]=libtensoryard-dev)
        echo "${names[$1]:-tensoryard-$1}"_*.deb
    }
    files() { dpkg-deb --fsys-tarfile "$(package "$1")" | tar t; }
    needs() { dpkg-deb --field "$(package "$1")" Depends Recommends; }
    check_contents
}

# A copy of a fresh Debian, which can reach what this machine's apt and pip can.
enter_root() {
    root="$work/$1/root"
    if [[ ! -e $work/debian/complete ]]; then
        rm -rf "$work/debian"
        debootstrap --variant=minbase bookworm "$work/debian"
        touch "$work/debian/complete"
    fi
    cp -a "$work/debian" "$root"
    cp /etc/hosts /etc/resolv.conf "$root/etc"
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/trusted.crt"
}

inside() {
    # shellcheck disable=SC2016 # for the inner shell
    unshare --mount sh -c 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" &&
        exec chroot "$0" "$@"' "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin \
        DEBIAN_FRONTEND=noninteractive PIP_CERT=/etc/trusted.crt SSL_CERT_FILE=/etc/trusted.crt \
        sh -ec "$1"
}

step_root() {
    start root
    enter_root root
    mkdir "$root/packages"
    cp "$work"/deb/*.deb "$repository"/examples/quickstart/{digits.onnx,seven.npy} "$root/packages"
    local run='cd /packages && tensoryard run digits.onnx --input seven.npy'
    inside 'cd /packages && apt-get update -qq && apt-get install -qq --yes ./tensoryard_*.deb \
        ./libtensoryard1_*.deb ./libtensoryard-onnx1_*.deb ./tensoryard-plugin-cpu_*.deb'
    inside "dpkg-query --show --showformat='\${Package}\n'" | lacks "$accelerators" "the base"
    inside "$run" | has 'at index 7'
    inside 'tensoryard devices' | lacks vulkan
    inside 'apt-get install -qq --yes /packages/tensoryard-plugin-vulkan_*.deb'
    inside 'tensoryard devices' | has vulkan:0
    inside "$run --devices vulkan:0 --set core.fallback=forbid" | has 'at index 7'
    inside 'apt-get remove -qq --yes tensoryard-plugin-vulkan'
    inside 'tensoryard doctor' | lacks vulkan
    inside "$run" | has 'at index 7'
}

step_rpm() {
    start rpm
    local options=(--define "_topdir $PWD" --define "_sourcedir $PWD" --define "_lib lib64")
    [[ $tests ]] || options+=(--without check)
    [[ $plugins != cuda* ]] || options+=(--with cuda)
    tar xf "$name.tar.gz" --strip-components=3 "$name/packaging/rpm/tensoryard.spec"
    rpmbuild -bb --nodeps "${options[@]}" tensoryard.spec
    package() {
        local -A names=([library]=tensoryard-libs [tools]=tensoryard [development]=tensoryard-devel)
        echo RPMS/*/"${names[$1]:-tensoryard-$1}-$version"-*.rpm
    }
    files() { rpm --query --package --list "$(package "$1")"; }
    needs() { rpm --query --package --requires --recommends "$(package "$1")"; }
    check_contents
}

step_arch() {
    start arch
    tar xf "$name.tar.gz" --strip-components=3 "$name/packaging/arch/PKGBUILD"
    # makepkg refuses root, and nobody may be unable to reach this folder.
    local folder
    folder="$(mktemp -d)"
    cp PKGBUILD "$name.tar.gz" "$folder"
    chown -R nobody "$folder"
    (cd "$folder" && setpriv --reuid=nobody --regid=nogroup --clear-groups \
        env HOME="$folder" TENSORYARD_PLUGINS="$plugins" makepkg --nodeps --cleanbuild \
        "$([[ $tests ]] && echo --check || echo --nocheck)")
    mv "$folder"/*.pkg.tar* .
    rm -rf "$folder"
    package() {
        local -A names=([library]=libtensoryard [tools]=tensoryard [development]=tensoryard-devel)
        echo "${names[$1]:-tensoryard-$1}-$version"-*.pkg.tar*
    }
    files() { bsdtar -tf "$(package "$1")"; }
    needs() { bsdtar -xOf "$(package "$1")" .PKGINFO | grep '^depend'; }
    check_contents
}

# Each plugin alone, against the Debian packages' SDK.
step_plugins() {
    start plugins
    tar xf "$name.tar.gz"
    rm -r "$name"/{core,sdk/include,sdk/kit,sdk/ops}
    for deb in "$work"/deb/{libtensoryard1,libtensoryard-{dev,onnx1},tensoryard}_*.deb; do
        dpkg-deb --extract "$deb" .
    done
    for plugin in cpu sim $plugins; do
        cmake -S "$name" -B "$plugin" -G Ninja -DTENSORYARD_ONLY_PLUGIN="$plugin" \
            -DCMAKE_PREFIX_PATH="$PWD/usr"
        cmake --build "$plugin"
        cmake --install "$plugin"
        LD_LIBRARY_PATH="$(dirname usr/lib/*/libtensoryard.so.1)" usr/bin/tensoryard doctor --json |
            has "\"name\": \"$plugin\".*\"version\": \"${version}[\",]"
    done
}

step_fetch() {
    start fetch
    tar xf "$name.tar.gz"
    mv "$name/examples/hello" .
    git -C "$name" init --quiet --initial-branch=main
    git -C "$name" add --all
    git -C "$name" -c user.name=check -c user.email=check@example.org commit --quiet --message=check
    cmake -S hello -B build -G Ninja -DTENSORYARD_GIT="file://$PWD/$name" \
        -DTENSORYARD_{CUDA,HIP,MPI,VULKAN}=OFF
    cmake --build build
    build/tensoryard-hello | has '^0 5.5$'
}

step_readme() {
    start readme
    enter_root readme
    tar xf "$name.tar.gz" -C "$root"
    inside "cd /$name && examples/quickstart.sh" | tee quickstart.log | has 'at index 7'
    inside "cd /$name && tests/run.sh"
}

"$repository/packaging/install-dependencies.sh" packages
[[ $# -gt 0 ]] || set -- deb root rpm arch plugins fetch readme
for step in "$@"; do
    declare -F "step_$step" >/dev/null || fail "there is no step $step"
    echo "==== $step"
    "step_$step"
done
echo "==== passed: $*"
