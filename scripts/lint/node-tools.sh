#!/bin/bash
# A recipe for guest/cached.sh: installs eslint into the current folder.
set -euo pipefail

echo "I: installing eslint"
npm install --prefix . --ignore-scripts --no-audit --no-fund \
    eslint@9.39.5 @eslint/js@9.39.5 globals@17.15.1 typescript@5.9.3 typescript-eslint@8.77.0
