#!/bin/bash
# Checks that includes point one way: each part of the source may include its own headers,
# include/hutch, and the parts listed for it here.
#
#   includes.sh FILE...
set -euo pipefail

declare -A may_include=(
    [base]=""
    [jail]="base"
    [format]="base"
    [config]="base egress format host"
    [http]="base"
    [host]="base jail"
    [vmm]="base format jail"
    [image]="base jail"
    [export]="base image jail"
    [dockerfile]="base"
    [store]="base format"
    [egress]="base http"
    [gateway]="base egress http jail"
    [broker]="base config egress host http jail"
    [emulator]="base broker config egress host jail"
    [daemon]="base broker config dockerfile egress emulator format host http jail store"
    [client]="base dockerfile host http"
    [batch]="base client"
    [cli]="base batch client emulator host mcp"
    [mcp]="base client"
    [e2b]="base client http"
    [agent]="base"
)

status=0
while IFS=: read -r file line text; do
    part=${file#*/}
    part=${part%%/*}
    included=${text#*\"}
    included=${included%%/*}
    if [ ! -v "may_include[$part]" ]; then
        echo "$file: add \"$part\" to the table in $0"
        status=1
    elif [[ $included == .. || -d src/$included && " $part ${may_include[$part]} " != *" $included "* ]]; then
        echo "$file:$line: $part may not have $text; the table is in $0"
        status=1
    fi
done < <(grep --with-filename --line-number '^#include "[^"]*/' "$@")
exit $status
