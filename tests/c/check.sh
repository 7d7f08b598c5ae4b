#!/usr/bin/env bash
# Builds the C another way, with warnings as errors, and runs the tests that exercise it.
# usage: tests/c/check.sh asan | tsan | clang | simde [--build-only]
# asan includes UBSan. simde emulates the NEON, AVX-512 and AMX kernels, with bfloat16.
set -euo pipefail
cd "$(dirname "$0")/../.."

library=$PWD/build/check-$1
flags='-Wall -Wextra -Werror' preload=''
tests=(tests/vector/test_episodes.py tests/vector/test_vecenv.py)
chosen='not leaks and not importing and not imports and not torch'
# Under a sanitizer, each set of kernels takes up to a minute to compile.
isas=$(python -c 'from puffer.envs.cpu import *; print(*supported_isas()[1:] or ["baseline"])')
widest=${isas##* } && widest=${widest/amx/avx512 amx}
export CC=gcc
case $1 in
    asan)
        export PUFFER_KERNELS=$isas PUFFER_OPTIMIZE=1
        flags+=' -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'
        preload="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)"
        tests+=(tests/bundled/test_contract.py tests/learning/test_{kernels,precision}.py tests/experience/test_collectors.py)
        tests+=(tests/selfplay/test_self_play.py tests/policy/test_{picks,grids}.py::test_the_kernels_match_the_oracle)
        tests+=(tests/teams/test_teams.py::test_each_team_records_its_own_parts_of_what_the_env_gave)
        chosen+=' and not baseline and not refused_by_name and (not test_self_play or between_games or team)'
        chosen+=' and not forked_before and not in_a_process'  # a new process would lack the preload
        tests+=(tests/tasks/test_{sources,filtering}.py tests/bundled/test_sokoban*.py)
        tests+=(tests/playing/test_search.py)
        chosen+=' and not last_few_episodes and not lottery and not critics_scale'  # long, and no other C
        tests+=(tests/algorithms/test_sac_updates.py::test_updates_match_the_paper_in_float64)
        ;;
    tsan)
        export PUFFER_KERNELS=$widest PUFFER_OPTIMIZE=1
        flags+=' -g1 -fsanitize=thread'
        preload=$(gcc -print-file-name=libtsan.so)
        tests+=(tests/training/test_determinism.py tests/experience/test_feeds.py)
        tests+=(tests/selfplay/test_self_play.py::test_threads_change_neither_weights_nor_pool_nor_ratings)
        tests+=(tests/algorithms/test_search.py::test_neither_threads_nor_a_resume_change_it)
        tests+=('tests/algorithms/test_sac.py::test_neither_threads_nor_a_resume_change_it[settings0]')
        ;;
    clang)
        CC=clang
        chosen+=' and not baseline'
        tests+=(tests/bundled/test_{breakout,classic_control}.py tests/learning/test_{kernels,precision}.py)
        ;;
    simde)
        export PUFFER_SIMDE=1
        flags=''  # so that all but those kernels comes from the cache
        tests=(tests/learning/test_{kernels,precision}.py tests/training/test_{isas,pairs}.py tests/policy/test_{picks,grids}.py)
        chosen='neon or test_precision or bfloat16'
        [[ $isas == *avx512* ]] || chosen+=' or avx512'
        ;;
    *) echo "usage: $0 asan | tsan | clang | simde" >&2; exit 2 ;;
esac
export CFLAGS=$flags

rm -rf "$library" && mkdir -p "$library" && cp -rp puffer "$library"
python setup.py --quiet build_ext --build-lib "$library"
[[ ${2:-} != --build-only ]] || exit 0

# Older sanitizer runtimes cannot cope with the address randomization of newer kernels.
launch=(setarch "$(uname -m)" -R)
"${launch[@]}" true 2>/dev/null || launch=(env)
if [[ $1 == simde ]]; then
    # shellcheck disable=SC2046
    gcc $(python -c 'from puffer.envs.building.isa_table import *; print(*kernel_flags("amx", built_isas(True)["amx"]))') \
        -Wall -Wextra -Werror -Wno-unused-function -fsanitize=address,undefined -fno-sanitize-recover=all \
        -Icsrc -Icsrc/include tests/c/tiles_test.c -lm -o "$library/c_test"
else
    # shellcheck disable=SC2086
    "$CC" $flags -O1 -pthread -Icsrc tests/c/pool_test.c csrc/system/{pool,team,tuner}.c -o "$library/c_test"
fi
"${launch[@]}" "$library/c_test"

# amx.h gives its instructions as bytes, which must mean what their macros are named.
if [[ $1 == clang && $(uname -m) == x86_64 ]]; then
    diff <(objdump -d --no-show-raw-insn "$library"/puffer/_core/*.so | grep -oP '\t\K(.*%tmm|..tilecfg).*' | sort -u) \
        <(printf '%s\n' {ld,st}'tilecfg (%rax)' 'tilezero %tmm'{0..3} 'tileloadd (%rax,%rdx,4),%tmm'{4..7} \
            'tilestored %tmm'{0..3}',(%rax,%rdx,4)' 'tdpbf16ps %tmm'{'6,%tmm4,%tmm0','7,%tmm4,%tmm1','6,%tmm5,%tmm2','7,%tmm5,%tmm3'} | sort)
fi

# The preload is dropped once Python runs, so that the compilers it starts go without it.
"${launch[@]}" env LD_PRELOAD="$preload" PYTHONPATH="$library" OPENBLAS_NUM_THREADS=1 \
    ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 \
    "$(python -c 'import sys; print(sys.executable)')" -c '
import os, sys
sys.path[0] = os.environ["PYTHONPATH"]  # in place of the checkout
del os.environ["LD_PRELOAD"]
import puffer, pytest
assert puffer.__file__.startswith(sys.path[0])
sys.exit(pytest.main(sys.argv[1:]))' -q --capture=sys -k "$chosen" "${tests[@]}"
