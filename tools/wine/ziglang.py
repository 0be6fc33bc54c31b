"""Stand in for the package ziglang under Wine, and hand each command to the zig for Linux.

zig.exe locks its cache in a way that Wine 8 has not implemented.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def on_linux(argument: object) -> str:
    """Translate any path in an argument. Drive Z is Linux's root."""
    return shlex.quote(str(argument).replace("\\", "/").replace("Z:/", "/").replace("z:/", "/"))


with tempfile.TemporaryDirectory(dir=os.path.abspath("build/windows")) as folder:
    script, errors, status = (Path(folder, name) for name in ("script", "errors", "status"))
    command = " ".join(map(on_linux, ["build/zig/ziglang/zig", *sys.argv[1:]]))
    script.write_text(
        f"cd {on_linux(Path.cwd())} && {command} > /dev/null 2> {on_linux(errors)}\n"
        f"echo $? > {on_linux(status)}\n",
        newline="\n",
    )
    subprocess.run(["start", "/unix", "/bin/sh", *shlex.split(on_linux(script))], check=True)
    # A Windows process cannot wait for one of Linux.
    while not (status.exists() and (code := status.read_text())):
        time.sleep(0.5)
    sys.stderr.write(errors.read_text())
sys.exit(int(code))
