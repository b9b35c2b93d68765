"""A network namespace with only loopback, so that a browser and an editor can reach nothing else."""

import contextlib
import ctypes
import os
import subprocess
import warnings

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def _current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _enter(namespace):
    if _libc.setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Loopback:
    def __init__(self):
        self._inner = None
        if not hasattr(_libc, "unshare") or not self._create():
            warnings.warn(
                "No network namespace without root on Linux; only settings keep VS Code offline.", stacklevel=1
            )

    def _create(self):
        self._outer = _current()
        if _libc.unshare(_CLONE_NEWNET):
            return False
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            self._inner = _current()
        finally:
            _enter(self._outer)
        return True

    @contextlib.contextmanager
    def inside(self):
        """Sockets and processes that this thread makes meanwhile belong to the namespace, and stay there."""
        if self._inner is None:
            yield
            return
        _enter(self._inner)
        try:
            yield
        finally:
            _enter(self._outer)
