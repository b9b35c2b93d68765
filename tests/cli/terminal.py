"""Runs the command line on a real pseudo-terminal, and reads what it writes there."""

import contextlib
import os
import pty
import re
import select
import subprocess
import sys
import termios
import time

import pytest

from tests.support.editor import WAIT_S

CTRL_C, CTRL_D, UP, TAB, SHIFT_TAB, ALT_ENTER = "\x03", "\x04", "\x1b[A", "\t", "\x1b[Z", "\x1b\r"
ESC = "\x1b"
_SEQUENCE = re.compile(r"\x1b\[[\d;?]*[ -/]*[@-~]")
# Makes the terminal the program's own, so that Ctrl-C is a signal as it is for users.
_LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, installation, arguments, env):
        self.raw = b""
        self._seen = 0
        self._master, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (40, 160))
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _LOGIN, installation.program, *map(str, arguments)],
            cwd=installation.project,
            env=installation.env | {"TERM": "xterm-256color"} | env,
            stdin=self.device,
        )

    @property
    def text(self):
        return _SEQUENCE.sub("", self.raw.decode(errors="replace")).replace("\r\n", "\n")

    def press(self, keys):
        os.write(self._master, keys.encode())
        return self

    def enter(self, line):
        return self.press(line + "\r")

    def expect(self, *texts):
        """Wait for each text in turn, after whatever was expected last."""
        for text in texts:
            self.until(lambda text=text: text in self.text[self._seen :])
            self._seen = self.text.index(text, self._seen) + len(text)
        return self

    def until(self, check):
        deadline = time.monotonic() + WAIT_S
        while not check():
            alive = self.process.poll() is None
            assert self._read(0.02) or check() or (alive and time.monotonic() < deadline), self.text[-3000:]

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        assert "Traceback" not in self.text
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self.device)

    def _read(self, timeout_s):
        data = b""
        if select.select([self._master], [], [], timeout_s)[0]:
            with contextlib.suppress(OSError):
                data = os.read(self._master, 1 << 16)
        self.raw += data
        return data


@pytest.fixture
def terminal():
    """`terminal(installation, *arguments, **env)` starts hermesd."""
    with contextlib.ExitStack() as stack:
        yield lambda installation, *arguments, **env: stack.enter_context(
            contextlib.closing(Terminal(installation, arguments, env))
        )
