#!/bin/bash
# A recipe for guest/cached.sh: installs the packages that are pinned in the folder $1.
set -euo pipefail

echo "I: installing Node.js packages"
cp "$1/package.json" "$1/package-lock.json" .
npm ci --ignore-scripts --no-audit --no-fund
