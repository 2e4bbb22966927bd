#!/bin/sh
# A drain outlasts a restart. This ends one that pre-stop.sh began, and leaves an operator's alone.
set -u
mark=$STATE_DIRECTORY/drained-by-hook
[ -e "$mark" ] || exit 0
until croupier drain --cancel; do sleep 1; done
rm "$mark"
