# shellcheck shell=bash
# Sourced by the runs that need the last release: its files in BASELINE_TREE, and its static binary in BASELINE.

baseline_commit=2345a477eaace41a3dad1e8f3d430287fe374261
BASELINE_TREE=$PWD/target/baseline

# The mark is written last, so a tree that is half unpacked, or of another commit, is replaced.
if ! grep -qsx "$baseline_commit" "$BASELINE_TREE/.commit"; then
    if ! git cat-file -e "$baseline_commit" 2>/dev/null; then
        echo "This checkout lacks the last release, commit $baseline_commit. Try \`git fetch --unshallow\`." >&2
        exit 2
    fi
    rm -rf "$BASELINE_TREE"
    mkdir -p "$BASELINE_TREE"
    git archive "$baseline_commit" | tar -x -C "$BASELINE_TREE"
    echo "$baseline_commit" >"$BASELINE_TREE/.commit"
fi

if [ -z "${BASELINE:-}" ]; then
    # In a shared CARGO_TARGET_DIR it would overwrite the new release's binary.
    (cd "$BASELINE_TREE" && RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/static-rustc \
        cargo build --release --locked --target-dir target)
    BASELINE=$BASELINE_TREE/target/release/certwheel
fi
BASELINE=$(realpath -e "$BASELINE")
export BASELINE BASELINE_TREE
