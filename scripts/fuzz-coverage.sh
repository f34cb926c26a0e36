#!/bin/bash
# Usage: fuzz-coverage.sh BUILD
# Replays the corpus that each fuzzer has gathered, and reports the lines that they reached
# together, for each file in which they reached any.
set -euo pipefail

out=$1/coverage
profdata=$(clang -print-prog-name=llvm-profdata)
cov=$(clang -print-prog-name=llvm-cov)
objects=()

rm -rf "$out"/*.profraw "$out/html"
for source in tests/fuzz/*_fuzz.c; do
    name=$(basename "$source" _fuzz.c)
    program=$out/${source%.c}
    inputs=("$1/fuzz/${source%.c}.corpus")
    mkdir -p "${inputs[0]}"
    [ ! -d "tests/fuzz/seeds/$name" ] || inputs+=("tests/fuzz/seeds/$name")
    LLVM_PROFILE_FILE=$out/$name.profraw "$program" -runs=0 -artifact_prefix="$program." \
        "${inputs[@]}" >"$program.log" 2>&1 ||
        { tail -n 60 "$program.log"; exit 1; }
    objects+=(-object "$program")
done

"$profdata" merge -sparse "$out"/*.profraw -o "$out/all.profdata"
options=(-instr-profile "$out/all.profdata" -ignore-filename-regex '(^|/)tests/|^/usr/|\.h$' "${objects[@]:1}")
"$cov" show -format=html -output-dir "$out/html" "${options[@]}"
"$cov" export -format=lcov -summary-only "${options[@]}" | awk -F: -v root="$PWD/" '
    function row(name, hit, all) { printf "%5.1f%% %6d of %-6d %s\n", 100 * hit / all, hit, all, name }
    $1 == "SF" { file = index($2, root) == 1 ? substr($2, length(root) + 1) : $2 }
    $1 == "LF" { lines = $2 }
    $1 == "LH" && $2 > 0 { row(file, $2, lines); hits += $2; total += lines }
    END { row("lines in these files", hits, total) }'
echo "Each line is marked in $out/html/index.html"
