#!/bin/bash
# Packs CPython's own test_json and test_re, for the default image's Python, as cpython-tests.tar
# in the current folder. It holds the package `test`; run `python3 -m test test_json` beside it.
set -euo pipefail

"$(dirname "$0")/../download.sh" libpython3.11-testsuite suite
# Debian keeps the test driver and its support code with the standard library.
"$(dirname "$0")/../download.sh" libpython3.11-stdlib suite
tar --create --file=cpython-tests.tar --owner=0 --group=0 --numeric-owner --sort=name \
    --directory=suite/usr/lib/python3.11 \
    test/{__init__.py,__main__.py,regrtest.py,libregrtest,support,test_json,test_re.py,re_tests.py}
rm -r suite
