#!/bin/bash
# A recipe for guest/cached.sh: installs ruff and mypy into the current folder.
set -euo pipefail

echo "I: installing ruff and mypy"
/usr/bin/python3 -m venv .
bin/python -m pip install --quiet ruff==0.17.8 mypy==2.5.0
