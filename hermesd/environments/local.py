"""Commands on this machine, with the user's own rights."""

import shutil
from pathlib import Path

from hermesd.environments.environment import Env, Environment
from hermesd.environments.process import Listener, Process


class Local(Environment):
    async def open(self, env: Env) -> None:
        """This machine is always ready."""

    async def start(
        self, command: str, cwd: Path, env: Env, *, stdin: bool = False, listener: Listener | None = None
    ) -> Process:
        arguments = [shutil.which("bash") or "/bin/sh", "-c", command]
        return await Process(command, listener).start(arguments, cwd, self._variables(env, cwd), stdin=stdin)
