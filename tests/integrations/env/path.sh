#!/bin/bash
# Prints the folder of an environment of the integration tests, making it first if need be.
#
#   path.sh python|ray|node|typescript|older-deepagents
#
# NAME.in lists what a Python environment is for, and NAME.txt pins all that this brings in.
# After changing a NAME.in or package.json, run pin.sh.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cached=$here/../../../guest/cached.sh

case ${1:-} in
python | ray)
    "$cached" "integrations-$1" "$(/usr/bin/python3 --version && cat "$here/$1.txt")" \
        "$here/python.sh" "$here/$1.txt"
    ;;
node) "$cached" integrations-node "$(cat "$here"/package*.json)" "$here/node.sh" "$here" ;;
typescript)
    sdk=$here/../../../src/sdk/typescript
    "$cached" typescript-sdk "$(cat "$sdk"/package*.json)" "$here/node.sh" "$sdk"
    ;;
older-deepagents)
    package=deepagents==0.6.12
    "$cached" "$1" "$package" "$here/overlay.sh" "$("$here/path.sh" python)" "$package"
    ;;
*) echo "usage: path.sh python|ray|node|typescript|older-deepagents" >&2 && exit 2 ;;
esac
