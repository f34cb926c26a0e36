#!/bin/bash
# Prints the folder that holds a recipe's output, running the recipe first if it is not cached.
#
#   cached.sh NAME KEY RECIPE [ARG...]
#
# RECIPE is a script that writes into its current folder. The output is kept in $HUTCH_CACHE
# (~/.cache/hutch) under a hash of KEY and of the script's text, and is shared by all checkouts.
# A folder appears under its final name only when complete. Delete one to have it made afresh.
set -euo pipefail

name=$1 key=$2 recipe=$(realpath "$3")
shift 3
cache=${HUTCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hutch}
mkdir -p "$cache"
cache=$(realpath "$cache")
output=$cache/$name-$({ echo "$key" && cat "$recipe"; } | sha256sum | cut -c1-16)

# A recipe's own lines of progress begin with "I: ", as mmdebstrap's do. The log has the rest.
show_progress() {
    local line
    while IFS= read -r line; do
        case $line in
        *hook* | *tempdir* | *chosen* | *architecture* | *signed-by* | 'I: done' | 'I: success'*) ;;
        'I: '*) printf '  %-8s %3ds  %s\n' "$name" "$SECONDS" "${line#I: }" ;;
        esac
    done
}

run_recipe() {
    local partial=$cache/$name.partial log=$cache/$name.log
    rm -rf "$partial"
    mkdir "$partial"
    if ! (cd "$partial" && exec "$recipe" "$@" 9>&-) </dev/null 2>&1 | tee "$log" | show_progress; then
        tail -n 20 "$log"
        echo "$recipe failed; its whole output is in $log"
        rm -rf "$partial"
        return 1
    fi
    mv -T "$partial" "$output"
}

if [ ! -d "$output" ]; then
    exec 9>"$cache/$name.lock"
    if ! flock --nonblock 9; then
        echo "  $name: waiting for another build of it" >&2
        flock 9
    fi
    [ -d "$output" ] || run_recipe "$@" >&2
fi
echo "$output"
