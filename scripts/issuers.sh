# shellcheck shell=bash
# Sourced after packages.sh: puts real issuers on the path. Like `provide`, each function does what
# it can, and leaves the caller to ask `has` afterwards.

# Debian has no Vault. It is pinned, so that a new release cannot fail an old commit.
provide_vault() {
    local folder=${XDG_CACHE_HOME:-$HOME/.cache}/certwheel/vault-2.0.1
    if [ ! -e "$folder/complete" ] && has micromamba; then
        rm -rf "$folder"
        micromamba create -y -q -p "$folder" --override-channels -c conda-forge vault=2.0.1 >&2 &&
            touch "$folder/complete"
    fi
    PATH=$folder/bin:$PATH
}

# The stable release's Pebble has no renewal information and no profiles.
provide_pebble() {
    PEBBLE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}/certwheel/pebble
    unpack_from_sid "$PEBBLE_HOME" pebble
    PATH=$PEBBLE_HOME/usr/bin:$PATH
}
