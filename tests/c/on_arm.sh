#!/usr/bin/env bash
# Compiles the kernels and the pool for aarch64, and tests them under qemu.
set -euo pipefail
cd "$(dirname "$0")/../.."
out=build/check-arm
mkdir -p $out

compile() {
    aarch64-linux-gnu-gcc -std=gnu11 -O2 -ffp-contract=off -fno-math-errno -Wall -Wextra -Werror \
        -static -pthread -Icsrc -Icsrc/include "$@"
}

for isa in baseline neon; do
    flags=$(python -c "from puffer.envs.building.isa_table import *; print(*kernel_flags('$isa', ISAS['$isa']))")
    # shellcheck disable=SC2086
    compile $flags -c csrc/isa/kernels.c -o $out/$isa.o
done
compile tests/c/neon_test.c $out/{baseline,neon}.o -lm -o $out/neon_test
compile tests/c/pool_test.c csrc/system/{pool,team,tuner}.c -o $out/pool_test
qemu-aarch64 $out/neon_test
qemu-aarch64 $out/pool_test
