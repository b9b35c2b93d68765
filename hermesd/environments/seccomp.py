"""The sandbox's system call filter. A read-only mount does not stop a program from connecting to a socket on it."""

import errno
import struct

# By machine: its audit number; socket; socketpair; add_key, which request_key and keyctl follow.
MACHINES = {"x86_64": (0xC000003E, 41, 53, 248), "aarch64": (0xC00000B7, 198, 199, 217)}
_IO_URING_SETUP = 425  # A ring can open sockets without a system call of its own.
_X32_CALLS = 0x40000000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET = 1, 5

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_CALL, _MACHINE, _FIRST, _SECOND = 0, 4, 16, 24  # offsets in struct seccomp_data
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000

_Instruction = tuple[int, int, int, int]  # operation, how many to skip if true, and if false, operand


def program(machine: str, *, allow_unix_sockets: bool) -> bytes:
    audit, socket, socketpair, add_key = MACHINES[machine]
    allow, absent = [(_RETURN, 0, 0, _ALLOW)], [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    families = (_INET, _INET6, _NETLINK, *([_UNIX] if allow_unix_sockets else []))
    # One end of a pair of datagram sockets can be pointed at any other socket.
    pairs = [(_LOAD, 0, 0, _SECOND), (_AND, 0, 0, 0xF), *_only(_STREAM, _SEQPACKET)]
    instructions = [
        (_LOAD, 0, 0, _MACHINE),
        (_IF_EQUAL, 1, 0, audit),
        *absent,
        (_LOAD, 0, 0, _CALL),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        *absent,
        *(step for call in (_IO_URING_SETUP, *range(add_key, add_key + 3)) for step in _when(call, absent)),
        *_when(socket, [(_LOAD, 0, 0, _FIRST), *_only(*families)]),
        *_when(socketpair, allow if allow_unix_sockets else pairs),
        *allow,
    ]
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in instructions)


def _when(value: int, then: list[_Instruction]) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _only(*values: int) -> list[_Instruction]:
    allowed = (step for value in values for step in _when(value, [(_RETURN, 0, 0, _ALLOW)]))
    return [*allowed, (_RETURN, 0, 0, _FAIL | errno.EPERM)]
