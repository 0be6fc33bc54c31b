#!/usr/bin/env bash
# Run a Windows program under Wine, with the drive and the Python that `make test-windows` set up.
set -euo pipefail
windows=$(realpath "$(dirname "$0")/../build/windows")
export WINEPREFIX=$windows/drive WINEPATH=$windows/python WINEDEBUG=-all
# Microsoft's C runtime and not Wine's, no offers to download Mono or Gecko, and no debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe=d"
unset CC # a compiler for Linux
# Python does not start if a standard stream is a file, so each is a pipe.
true | /usr/lib/wine/wine64 "$@" 2>&1 | cat
