#!/bin/sh
# Runs Python for 64-bit Arm under QEMU, on this clone's pooldnn: tools/arm_python.sh ARGUMENTS...
# With no arguments it runs tools/arm_check.py. The first call fills build/arm-python.
#
# It needs micromamba, pip, and Debian's qemu-user and libc6-dev-arm64-cross.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
home=${ARM_PYTHON_HOME:-$root/build/arm-python}

if [ ! -d "$home/arm" ]; then
    CONDA_OVERRIDE_GLIBC=2.36 micromamba create --yes --prefix "$home/arm" --no-pyc \
        --platform linux-aarch64 --channel conda-forge python=3.11
fi
if [ ! -d "$home/site" ]; then
    python3 -m pip install --target "$home/site" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
        --platform manylinux2014_aarch64 "$root[onnx]" onnxruntime
fi

[ $# -gt 0 ] || set -- "$root/tools/arm_check.py"
PYTHONPATH=$root/src:$home/site exec qemu-aarch64 -cpu "${ARM_CPU:-cortex-a76}" \
    -L /usr/aarch64-linux-gnu "$home/arm/bin/python3.11" "$@"
