"""The stand-in for an editor in work that no connection asked for."""

import json
import logging
import os
import pwd
import shlex
import subprocess
import sys

from anyio import to_thread

from hermesd.core.errors import Disconnected
from hermesd.core.frontend import Event, Peer, Permission, Question, Reply

logger = logging.getLogger(__name__)

_MARK = "\nhermesd-environment:"
_TIMEOUT_S = 10


class Nobody:
    """A frontend with no user. It never subscribes to a session, so a question waits for whoever attaches."""

    buffers = None

    def __init__(self, peer: Peer) -> None:
        self.peer = peer

    def publish(self, event: Event) -> None:
        pass

    async def ask(self, request: Permission | Question) -> Reply:
        raise Disconnected


async def login_peer() -> Peer:
    return Peer("unattended", "/", await to_thread.run_sync(_login_environment, abandon_on_cancel=True))


def _login_environment() -> dict[str, str]:
    printing = shlex.join([sys.executable, "-Ic", f"import json, os; print({_MARK!r} + json.dumps(dict(os.environ)))"])
    try:
        shell = pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
        done = subprocess.run(
            [shell, "-l"], input=printing.encode(), capture_output=True, timeout=_TIMEOUT_S, start_new_session=True
        )
        env: dict[str, str] = json.loads(done.stdout.decode(errors="replace").split(_MARK)[1].partition("\n")[0])
    except (OSError, subprocess.SubprocessError, LookupError, ValueError) as error:
        logger.warning("The login shell gave no environment, so the daemon's is used: %s", type(error).__name__)
        return dict(os.environ)
    return env
