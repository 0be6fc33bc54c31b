#!/usr/bin/env bash
# Install the named Debian packages, which takes root, unless they are all there.
set -euo pipefail
if ! dpkg --status "$@" > /dev/null 2>&1; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends "$@"
fi
