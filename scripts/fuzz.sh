#!/bin/sh
# Usage: fuzz.sh SECONDS FUZZER...
# Runs each fuzzer for that long from a fixed seed. Its corpus and any crash stay beside it.
set -eu

seconds=$1
shift
for fuzzer; do
    mkdir -p "$fuzzer.corpus"
    seeds=tests/fuzz/seeds/$(basename "$fuzzer" _fuzz)
    [ -d "$seeds" ] || seeds=$fuzzer.corpus
    if ! "$fuzzer" -seed=1 -max_total_time="$seconds" -artifact_prefix="$fuzzer." \
        "$fuzzer.corpus" "$seeds" >"$fuzzer.log" 2>&1; then
        tail -n 60 "$fuzzer.log"
        exit 1
    fi
    echo "$(basename "$fuzzer"): $(grep DONE "$fuzzer.log")"
done
