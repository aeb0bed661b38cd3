# shellcheck shell=bash
# Sourced by the long runs: a static release binary in CERTWHEEL, and a lab that ends with the script.

if [ -z "${CERTWHEEL:-}" ]; then
    RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/static-rustc cargo build --release --locked
    CERTWHEEL=${CARGO_TARGET_DIR:-target}/release/certwheel
fi
CERTWHEEL=$(realpath "$CERTWHEEL")
export CERTWHEEL LAB_NAME=certwheel-bench-$$ PYTHONDONTWRITEBYTECODE=1
trap 'scripts/lab down' EXIT

# new_lab [--api-only]: one with a node also gets certwheel's image.
new_lab() {
    scripts/lab down
    scripts/lab up "$@"
    [ $# = 0 ] || return 0
    local folder; folder=$(mktemp -d)
    scripts/lab load lab.local/certwheel:1 "$(scripts/package -o "$folder" image | sed -n 1p)"
    rm -r "$folder"
}
