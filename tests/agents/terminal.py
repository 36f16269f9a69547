"""An agent program in a terminal, for what only works there."""

import os
import pty
import signal
import subprocess
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from laptop import Laptop, in_order
from model import Call

DEADLINE_SECONDS = 90
QUIET_SECONDS = 1
"""The programs take an Enter that closely follows other keys for a part of pasted text."""


class Terminal:
    def __init__(self, laptop: Laptop, project: Path) -> None:
        self.laptop = laptop
        self.shown = b""
        self.shown_at = time.monotonic()
        self.keyboard, device = pty.openpty()
        termios.tcsetwinsize(device, (50, 150))
        self.process = subprocess.Popen(
            laptop.program.command,
            cwd=project,
            env=laptop.home.environment,
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        os.close(device)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        with suppress(OSError):
            while output := os.read(self.keyboard, 65536):
                self.shown += output
                self.shown_at = time.monotonic()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the terminal last showed: {self.shown[-3000:]!r}")
            time.sleep(0.05)

    def press(self, keys: str) -> None:
        """Returns once the screen has settled."""
        before = len(self.shown)
        os.write(self.keyboard, keys.encode())
        self.wait_until(lambda: len(self.shown) > before and time.monotonic() - self.shown_at > QUIET_SECONDS)

    def enter(self, line: str) -> None:
        self.press(line)
        self.press("\r")

    def results(self, calls: list[Call]) -> list[str]:
        results: list[str] = []
        name = self.laptop.add_script(in_order(calls, results))
        self.enter(f"RUN {name}")
        self.wait_until(lambda: self.laptop.has_finished(name))
        return results

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.keyboard)
