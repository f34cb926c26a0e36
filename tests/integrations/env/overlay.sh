#!/bin/bash
# A recipe for guest/cached.sh: installs the package $2 alone, to go before the environment $1.
set -euo pipefail

echo "I: installing $2"
"$1/bin/uv" pip install --quiet --python "$1/bin/python" --no-deps --target . "$2"
