#!/usr/bin/env bash
# Runs the NEON kernels under QEMU: kernel tests against NumPy, and a watched conv net on two threads.
#
#   tools/test_arm.sh [PYTEST_ARGUMENT...]
#
# Compiling is over ten times slower there, so by default it runs a selection of the kernel tests.
# `tools/test_arm.sh tests/kernels` runs them all. It needs Debian on x86-64, but not root: QEMU, an
# Arm Python and the Arm wheels are unpacked into ARM_FOLDER (build/arm), which is kept for next time.
set -euo pipefail
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-python3}
mkdir -p "${ARM_FOLDER:=build/arm}"
folder=$(realpath "$ARM_FOLDER")

unpack() { # ARCHITECTURE PACKAGE...: with all that they depend on, into a folder of that name
    local state=$folder/apt-$1 target=$folder/$1 package
    [ -d "$target" ] && return
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$target.partial"; done
    mv "$target.partial" "$target"
    rm -r "$state"
}

unpack amd64 qemu-user-static
unpack arm64 python3 libstdc++6 libgomp1
root=$folder/arm64
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
version=$(readlink "$root/usr/bin/python3")

"$PYTHON" - >"$folder/wanted.txt" <<'PYTHON'
import tomllib
with open("pyproject.toml", "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], "pytest", "hypothesis", sep="\n")
PYTHON
if ! cmp -s "$folder"/{wanted,installed}.txt; then
    rm -rf "$folder/wheels"
    "$PYTHON" -m pip install --quiet --disable-pip-version-check --target "$folder/wheels" \
        --only-binary :all: --python-version "${version#python}" \
        --platform={manylinux_2_28,manylinux2014}_aarch64 --requirement "$folder/wanted.txt"
    # Bytecode is the same on every processor, and far quicker to make on this one.
    "$PYTHON" -m compileall -qq "$root/usr/lib/$version" || true
    cp "$folder"/{wanted,installed}.txt
fi
"$PYTHON" -m compileall -qq netgraph

# The script stands in for the interpreter, so that a test can start another.
cat >"$folder/python" <<'SCRIPT'
#!/bin/sh
here=$(dirname "$0")
exec "$here"/amd64/usr/bin/qemu-aarch64-static -cpu neoverse-n1 -L "$here/arm64" -0 "$0" \
    "$here/arm64/usr/bin/python3" "$@"
SCRIPT
chmod +x "$folder/python"

(($#)) || set -- tests/test_this_machine.py tests/kernels -k "watched_conv_net \
    or denormals_are_flushed or skipping_zero_inputs or (float32_functions and (exp or tanh)) \
    or float16_conversions or integer_division or (vector_layer and f4) or for_each \
    or (winograd_on_wide and 67-250-1) or a_key_finds or helper_of_numbas"
# QEMU shows the host's /proc/cpuinfo, so the processor has to be named.
export NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon,+fp-armv8,+lse,+dotprod,+fullfp16
export PYTHONHOME=$root/usr PYTHONPATH=$PWD:$folder/wheels NETGRAPH_CACHE_DIR=$folder/cache
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 # none is needed, and pytest would parse all their source
"$folder/python" -c "
import sys, pytest
from netgraph.kernels import target
assert target.VECTOR_ISA == 'NEON', target.TRIPLE
print(target.TRIPLE, target.CPU_NAME, target.VECTOR_ISA)
sys.exit(pytest.main(['-p', 'no:cacheprovider', *sys.argv[1:]]))" "$@"
