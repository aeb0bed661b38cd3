# shellcheck shell=bash
# Sourced by the other scripts: installs Debian packages for programs that are missing.

PATH=$PATH:/usr/sbin:/sbin

has() {
    case $1 in
    postgres) compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null ;;
    /*) [ -e "$1" ] ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

# provide PROGRAM=PACKAGE...: does what it can, and leaves the caller to ask `has` afterwards.
provide() {
    local pair missing=() as_root=()
    for pair in "$@"; do
        has "${pair%=*}" || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} -gt 0 ] && has apt-get || return 0
    if [ "$(id -u)" != 0 ]; then
        has sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; } || return 0
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" sh -s "${missing[@]}" <<'INSTALL' >&2 || echo "The installation failed." >&2
set -e
# Debian starts a server as it installs it, unless this policy says no.
if [ ! -e /usr/sbin/policy-rc.d ]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
fi
apt-get update -qq </dev/null
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" </dev/null >/dev/null
INSTALL
}

# unpack_from_sid FOLDER PACKAGE...: for Go programs that only Debian's unstable has new enough. They
# run on the stable release too. Nothing is installed, and the system's package lists stay as they are.
unpack_from_sid() {
    local folder=$1 mirror options package
    shift
    [ ! -e "$folder/complete" ] && has apt-get || return 0
    rm -rf "$folder"
    mkdir -p "$folder/apt/partial"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    echo "deb ${mirror:-http://deb.debian.org/debian} sid main" >"$folder/sid.list"
    options=(-qq -o "Dir::Etc::SourceList=$folder/sid.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$folder/apt" -o "Dir::Cache=$folder/apt" -o APT::Sandbox::User=root)
    if ! (cd "$folder" && apt-get "${options[@]}" update && apt-get "${options[@]}" download "$@") >&2; then
        echo "The download of $* failed." >&2
        return 0
    fi
    for package in "$folder"/*.deb; do
        dpkg-deb -x "$package" "$folder"
    done
    rm -r "$folder/apt" "$folder"/*.deb
    touch "$folder/complete"
}
