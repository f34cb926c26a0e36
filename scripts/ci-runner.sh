#!/bin/bash
# Runs Hutch from this checkout for one CI job, and keeps what is slow to make in a folder that the
# CI service can cache. docs/ci.md has workflows that use it.
#
#   ci-runner.sh build CACHE     installs packages and builds
#   ci-runner.sh up CACHE        starts a daemon in $HUTCH_HOME, from the cached state
#   ci-runner.sh down CACHE      stops it, and caches its state
#
# $HUTCH_CONFIG may name a file of more settings. It is never cached.
set -euo pipefail

if [ $# -ne 2 ] || [[ ! $1 =~ ^(build|up|down)$ ]]; then
    echo "usage: $0 build|up|down CACHE" >&2
    exit 2
fi
checkout=$(realpath "$(dirname "$0")/..")
built=${HUTCH_BUILD:-$checkout/build}
hutch=$built/bin/hutch
mkdir -p "$2"
cache=$(realpath "$2")
archive=$cache/state.tar

build() {
    "$checkout/scripts/setup.sh" build
    HUTCH_CACHE=$cache/build make -C "$checkout" -j"$(nproc)"
}

up() {
    # Another daemon's folder may hold secrets, which would be cached with the rest.
    if [ -d "$HUTCH_HOME" ] && [ -n "$(ls -A "$HUTCH_HOME")" ]; then
        echo "$0: HUTCH_HOME must name a new folder, and $HUTCH_HOME is in use" >&2
        exit 1
    fi
    (umask 077 && mkdir -p "$HUTCH_HOME")
    if [ -f "$archive" ] && ! tar --extract --no-same-owner -f "$archive" -C "$HUTCH_HOME"; then
        echo "$0: the cached state is damaged; starting without it" >&2
        find "$HUTCH_HOME" -mindepth 1 -delete
    fi
    { printf '[daemon]\nstore_secrets = false\n' && cat "${HUTCH_CONFIG:-/dev/null}"; } \
        >"$HUTCH_HOME/hutch.conf"
    touch "$HUTCH_HOME/for-ci"
    "$hutch" up
}

down() {
    if [ ! -e "$HUTCH_HOME/for-ci" ]; then
        echo "$0: $HUTCH_HOME was not started by this script, and is not cached" >&2
        exit 1
    fi
    # Their memory and disks hold whatever the job gave them.
    "$hutch" ls --quiet | xargs --no-run-if-empty "$hutch" rm --force
    "$hutch" checkpoints ls --quiet | xargs --no-run-if-empty "$hutch" checkpoints rm --force
    "$hutch" down

    # Caches do not keep a file's holes, and most of an emulated host's disk is one. The daemon takes
    # the default image from the build again.
    local image
    image=$(basename "$built"/share/hutch/images/*.img)
    tar --create --sparse -f "$archive.new" -C "$HUTCH_HOME" --exclude=./hutch.conf \
        --exclude='*.log' --exclude='*.sock' --exclude=./emulator/images --exclude="./data/$image" .
    mv "$archive.new" "$archive"
}

[ "$1" = build ] || : "${HUTCH_HOME:?must name a new folder, outside the cache}"
unset HUTCH_SOCKET
case $1 in
build) build ;;
up) up ;;
down) down ;;
esac
