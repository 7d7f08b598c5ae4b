#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
usage: ./build.sh [ENV | PATH | all] [--openmp] [--debug] [--raylib=DIR]
       ./build.sh --test [PYTEST ARGUMENTS]

Installs puffer, builds the core and every bundled env, and makes ENV the default for
`puffer train`. PATH is an env's source file or folder.

  --openmp   spread each buffer's loops over OpenMP threads
  --debug    build with -Og -g
  --raylib   raylib's folder, for envs written for PufferLib; it is remembered
  --test     install the test tools too, and run the tests

PYTHON, CC, CFLAGS and TORCH_INDEX_URL are read from the environment.
END
}

readonly TORCH=torch==2.13.0
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
readonly ROOT

say() { printf 'build.sh: %s\n' "$*" >&2; }
fail() { say "$1"; exit "${2:-1}"; }

parse_arguments() {
    env='' raylib='' extras='' pytest_arguments=()
    export PUFFER_OPENMP=0 PUFFER_DEBUG=0
    while (($#)); do
        case $1 in
            --openmp) PUFFER_OPENMP=1 ;;
            --debug) PUFFER_DEBUG=1 ;;
            --raylib=*) raylib=${1#*=} ;;
            --cpu | --float) ;; # PufferLib's: this build is always both
            --test) extras='[test]'; pytest_arguments=("${@:2}"); break ;;
            -h | --help) usage; exit ;;
            -*) fail "unknown option $1 (see ./build.sh --help)" 2 ;;
            *) [[ -z $env ]] || fail "name one env, not both $env and $1" 2; env=$1 ;;
        esac
        shift
    done
}

check_env() {
    local name=${env#puffer_} folder known=()
    if [[ $env == '' || $env == all ]]; then
        env=''
    elif [[ $name != */* && -f $ROOT/envs/$name/$name.c ]]; then
        env=$name
    elif [[ $env != mujoco:* && ! -e $env && ! -e $env.c && ! -e $env.cpp && ! -e $env.h ]]; then
        for folder in "$ROOT"/envs/*/; do
            name=$(basename "$folder")
            if [[ -f $folder$name.c ]]; then known+=("$name"); fi
        done
        fail "unknown env '$env': give a path, or one of: ${known[*]}" 2
    fi
}

check_tools() {
    local compiler=${CC:-cc}
    command -v "${compiler%% *}" >/dev/null ||
        fail "no C compiler '$compiler': install one (apt install gcc), or set CC"
    python=$(command -v "${PYTHON:-python3}" || command -v "${PYTHON:-python}") ||
        fail "no ${PYTHON:-python3}: install Python 3.10 or later, or set PYTHON"
    "$python" - <<'END'
import os, sys, sysconfig
if sys.version_info < (3, 10):
    sys.exit("build.sh: %s is older than Python 3.10: set PYTHON to a newer one" % sys.executable)
header = os.path.join(sysconfig.get_path("include"), "Python.h")
if not os.path.exists(header):
    sys.exit("build.sh: no Python headers (%s): install them (apt install python3-dev)" % header)
END
}

has_module() {
    "$python" -I -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' "$1"
}

pip_may_install() {
    has_module pip && "$python" - <<'END'
import os, sys, sysconfig
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
managed = sys.prefix == sys.base_prefix and os.path.exists(marker)
sys.exit(managed or not os.access(sysconfig.get_path("purelib"), os.W_OK))
END
}

use_own_venv() {
    local options=()
    if [[ ! -x $ROOT/.venv/bin/pip ]]; then
        say "pip may not install into $python, so using $ROOT/.venv"
        if has_module torch; then options=(--system-site-packages); fi
        "$python" -m venv ${options[@]+"${options[@]}"} "$ROOT/.venv" >/dev/null 2>&1 ||
            fail "cannot make $ROOT/.venv: install Python's venv module (apt install python3-venv)"
    fi
    python=$ROOT/.venv/bin/python
}

is_ours() { grep -qs 'puffer\.cli\.main' "$1"; }

pip_install() { "$python" -m pip install --quiet --disable-pip-version-check "$@"; }

requirements() { sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)",$/\1/p' "$ROOT/pyproject.toml"; }

# The tested version has no build for the newest Python, and no version has one for musl.
install_torch() {
    local wanted
    for wanted in "$TORCH" "$(requirements | grep '^torch')"; do
        say "installing $wanted"
        pip_install "$wanted" ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} && return
    done
}

# A later `pip install .` leaves a copy in its place, which no build here would reach.
imports_checkout() {
    local code='import importlib.util as u; print(u.find_spec("puffer").origin)'
    [[ $(cd / && "$python" -c "$code" 2>/dev/null) -ef $ROOT/puffer/__init__.py ]]
}

# The stamp says which checkout, requirements and extras this Python has.
install() {
    local stamp wanted
    stamp=$scripts/.puffer-installed
    wanted="$ROOT $(cksum <"$ROOT/pyproject.toml")"
    if is_ours "$scripts/puffer" && [[ -d $ROOT/puffer/_bundled ]] && imports_checkout &&
        grep -qsxF -e "$wanted $extras" -e "$wanted [test]" "$stamp"; then
        return
    fi
    if [[ -e $scripts/puffer ]] && ! is_ours "$scripts/puffer"; then
        say "warning: replacing another package's command $scripts/puffer"
    fi
    has_module torch || install_torch || true
    say "installing puffer into $python, and compiling it"
    pip_install 'setuptools>=70.1' 'cython>=3.0.12'
    if ! has_module torch; then
        say "warning: no torch could be installed, so only the C backend will work"
        pip_install --no-build-isolation --no-deps --editable "$ROOT"
        requirements | grep -v '^torch' | pip_install --requirement /dev/stdin
        return
    fi
    pip_install --no-build-isolation --editable "$ROOT$extras"
    echo "$wanted $extras" >"$stamp"
}

put_within_reach() {
    local found folder
    found=$(command -v puffer || true)
    if [[ $found -ef $scripts/puffer ]]; then return; fi
    for folder in "${HOME:-}/.local/bin" /usr/local/bin; do
        [[ :$PATH: == *:$folder:* && -w $folder ]] || continue
        if [[ -e $folder/puffer ]] && ! is_ours "$folder/puffer"; then
            say "warning: replacing another package's command $folder/puffer"
        fi
        ln -sf "$scripts/puffer" "$folder/puffer"
        say "linked $folder/puffer to $scripts/puffer"
        hash -r
        if [[ $(command -v puffer) -ef $scripts/puffer ]]; then return; fi
    done
    say "to use the puffer command, run: export PATH=\"$scripts:\$PATH\""
}

parse_arguments "$@"
check_env
check_tools
pip_may_install || use_own_venv
scripts=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
install
(cd "$ROOT" && "$python" setup.py --quiet build_ext --inplace)
# Containers often set PYTHONDONTWRITEBYTECODE, and every start would then compile the package.
"$python" -m compileall -qq "$ROOT/puffer" || true
if [[ -n $extras ]]; then
    cd "$ROOT"
    exec "$python" -m pytest -n auto --maxprocesses=4 ${pytest_arguments[@]+"${pytest_arguments[@]}"}
fi
put_within_reach
"$python" -m puffer.cli.envs "$env" "$raylib"
