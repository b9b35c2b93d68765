"""The lock that makes a daemon the only one, and the socket on which only its own user reaches it."""

import contextlib
import fcntl
import os
import socket
import struct
import time

from hermesd.relay import places


def take_lock(home: str) -> int | None:
    """Takes the lock, which is held until the process ends. Returns None if another daemon has it."""
    os.makedirs(home, mode=0o700, exist_ok=True)
    lock = os.open(places.lock_path(home), os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(20):  # A relay holds it for a moment, to see whether a daemon does.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.005)
    os.close(lock)
    return None


def still_holds(home: str, lock: int) -> bool:
    """Says whether the lock is still in place. It is not if the state directory was deleted or replaced."""
    try:
        return os.path.samestat(os.fstat(lock), os.stat(places.lock_path(home)))
    except OSError:
        return False


def listen(home: str) -> socket.socket:
    path = places.socket_path(home)
    places.make_private(os.path.dirname(path))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(256)
    return listener


def peer_uid(connection: socket.socket) -> int:
    if hasattr(socket, "SO_PEERCRED"):
        return int(struct.unpack("iIi", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])
    # LOCAL_PEERCRED on macOS and the BSDs: a version, then the uid.
    return int(struct.unpack_from("II", connection.getsockopt(0, 1, 128))[1])
