"""`!command`: runs what the user typed, in the chat's own process. The daemon has no such operation."""

import codecs
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator

from hermesd.chat.text import escaped
from hermesd.core.entries import Resource
from hermesd.core.errors import HermesError
from hermesd.core.suspicion import SECRET_NAME

SHARED_CHARS = 30_000
_START_CHARS = 10_000
_POLL_S = 0.1
_SHORTEST_SECRET = 8


def run(command: str) -> tuple[Resource, str]:
    """Prints a command's output as it comes. Returns the attachment for the model, and a sentence for the user."""
    arguments, env = [shutil.which("bash") or "/bin/sh", "-c", command], os.environ | {"TERM": "dumb", "NO_COLOR": "1"}
    try:
        process = subprocess.Popen(
            arguments, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except (OSError, ValueError) as error:
        raise HermesError(f"Cannot start the command: {error}.") from None
    output, left_out, presses = "", 0, list[bool]()

    def interrupt(*_: object) -> None:
        """The terminal has sent Ctrl-C to the command too. A second press ends one that ignores it."""
        if presses:
            process.kill()
        presses.append(True)

    earlier = signal.signal(signal.SIGINT, interrupt)
    try:
        for text in _output(process):
            print(escaped(text.replace("\r\n", "\n").replace("\r", "\n")), end="", flush=True)
            extra = max(len(output := output + text) - SHARED_CHARS, 0)
            output, left_out = output[:_START_CHARS] + output[_START_CHARS + extra :], left_out + extra
        code = process.wait()
    finally:
        signal.signal(signal.SIGINT, earlier)
    sys.stdout.write("\n" * (output[-1:] not in "\n"))
    if left_out:
        output = f"{output[:_START_CHARS]}\n[… {left_out:,} characters left out …]\n{output[_START_CHARS:]}"
    state = f"Ended by signal {-code}." if code < 0 else f"Exit code {code}."
    shared = _without_keys(f"The user ran this in {os.getcwd()}:\n$ {command}\n{output}")
    what = f"its output, less {left_out:,} characters in the middle," if left_out else "its output"
    attachment = Resource("terminal:output", f"{shared.rstrip()}\n[{state}]")
    return attachment, f"{state} The model gets {what} with your next message."


def _output(process: subprocess.Popen[bytes]) -> Iterator[str]:
    """Reads until the shell has exited. What it leaves in the background may hold the pipe open for ever."""
    assert process.stdout
    decoder, last_reads = codecs.getincrementaldecoder("utf-8")("replace"), 20
    with process.stdout as pipe:
        while last_reads := last_reads - (exited := process.poll() is not None):
            if select.select([pipe], [], [], _POLL_S)[0]:
                if not (data := os.read(pipe.fileno(), 1 << 16)):
                    break
                yield decoder.decode(data)
            elif exited:
                break
    yield decoder.decode(b"", final=True)


def _without_keys(text: str) -> str:
    """Masks the values of secret variables, since this command, unlike the model's, has the providers' keys."""
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, f"[the value of {name}]")
    return text
