#!/bin/bash
# Brings the pinned versions into line with python.in, ray.in and package.json.
#
#   pin.sh [--upgrade]
set -euo pipefail
cd "$(dirname "$0")"

uv=${UV:-$(./path.sh python)/bin/uv}
for name in python ray; do
    "$uv" pip compile --quiet --no-header --no-annotate --python /usr/bin/python3 "$@" \
        "$name.in" --output-file "$name.txt"
done
for folder in . ../../../src/sdk/typescript; do
    (cd "$folder" && npm install --package-lock-only --omit-lockfile-registry-resolved \
        --ignore-scripts --no-audit --no-fund)
done
