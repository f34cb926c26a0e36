#!/bin/bash
# A recipe for guest/cached.sh: installs eslint into the current folder.
set -euo pipefail

echo "I: installing eslint"
npm install --prefix . --ignore-scripts --no-audit --no-fund \
    eslint@9.39.5 @eslint/js@9.39.5 globals@17.15.1
