# shellcheck shell=bash
# What the steps share. Sourcing it moves to the root of the checkout.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset LD_PRELOAD S2ALLOC_OPTIONS S2ALLOC_LIBRARY S2ALLOC_TEST S2ALLOC_TEST_LIBRARY
# Most builds here start from nothing, and those are quicker without it.
export CARGO_INCREMENTAL=0

# Tools that come from neither Debian nor rustup. They outlast the checkout.
export CI_TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/s2alloc/ci

# A step that cannot be had on this machine exits with this status, and the summary shows it.
SKIPPED=77

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

skip() {
    echo "${0##*/}: skipped: $*" >&2
    exit "$SKIPPED"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Whether the active Rust has a target's standard library, once rustup has been asked for it.
have_target() {
    [[ -d $(rustc --print target-libdir --target "$1") ]] || rustup target add "$1"
}

# Makes sure of several targets. Where rustup cannot, conda-forge's Rust takes its place for the rest of the step.
get_targets() {
    local target missing="" packages=() rust=$CI_TOOLS/conda-rust-${0##*/}
    for target; do
        packages+=("rust-std-$target=1.94")
        if [[ -z $missing ]] && ! have_target "$target"; then missing=yes; fi
    done
    if [[ -z $missing ]]; then return; fi
    if [[ ! -d $rust/lib/rustlib/$target ]]; then
        micromamba create --quiet --yes --prefix "$rust" --channel conda-forge rust=1.94 "${packages[@]}" || return
    fi
    export PATH=$rust/bin:$PATH CARGO_TARGET_DIR=$CARGO_TARGET_DIR-conda
    export "CARGO_TARGET_$(uname -m | tr '[:lower:]' '[:upper:]')_UNKNOWN_LINUX_GNU_LINKER=cc"
}
