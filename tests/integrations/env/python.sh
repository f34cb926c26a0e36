#!/bin/bash
# A recipe for guest/cached.sh: installs the packages that are pinned in the file $1.
# The folder is renamed afterwards, so run its tools with `bin/python -m`.
set -euo pipefail

echo "I: installing Python packages"
/usr/bin/python3 -m venv .
# uv does in seconds what takes pip minutes.
bin/python -m pip install --quiet --no-compile "$(grep '^uv==' "$1")"
bin/uv pip install --quiet --python bin/python --requirements "$1"
# For the tests that install the SDK, which may not reach the network.
bin/python -m pip download --quiet --no-deps --dest wheels --constraint "$1" \
    flit-core h11 typing-extensions
