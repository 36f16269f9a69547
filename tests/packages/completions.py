"""Presses Tab in each shell that is installed, with the completion scripts of the directory that is named."""

import os
import pty
import select
import shutil
import signal
import sys
import tempfile
import time

SHELLS = {
    "bash": (["--norc"], "source {}/mcplane.bash"),
    "zsh": (["--no-rcs"], "fpath=({} $fpath); autoload compinit; compinit -u -D"),
    "fish": (["--no-config"], "source {}/mcplane.fish"),
}
# What is typed, and the rest of its last word.
CASES = [("mcplane unta", "int"), ("mcplane serve --allow", "ed-host"), ("mcplane approve --scope conv", "ersation")]


def await_text(terminal, text):
    shown, deadline = b"", time.monotonic() + 30
    while text.encode() not in shown:
        if time.monotonic() > deadline:
            sys.exit(f"expected {text!r}, and saw {shown!r}")
        if select.select([terminal], [], [], 1)[0]:
            shown += os.read(terminal, 4096)


def check(shell, options, setup, home):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvpe(shell, [shell, *options, "-i"], {"PATH": f"{home}:{os.environ['PATH']}", "HOME": home, "TERM": "dumb"})
    try:
        os.write(terminal, f"{setup}; mcplane ready\r".encode())
        await_text(terminal, "<mcplane ready>")
        for typed, rest in CASES:
            os.write(terminal, f"{typed}\t\r".encode())
            await_text(terminal, f"<{typed}{rest}>")
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


with tempfile.TemporaryDirectory() as home:
    # It shows the line that the shell has completed.
    with open(f"{home}/mcplane", "w") as echo:
        echo.write('#!/bin/sh\necho "<mcplane $*>"\n')
    os.chmod(echo.name, 0o755)
    for shell, (options, setup) in SHELLS.items():
        if shutil.which(shell):
            check(shell, options, setup.format(sys.argv[1]), home)
            print(f"{shell} completes commands, options and values")
        else:
            print(f"{shell} is not installed, so it was not tried")
