"""Real language servers for tests, and a way to find their processes."""

import contextlib

import psutil

from tests.support.installation import BIN


def configure(hermesd, *names, **commands):
    commands |= {name: [str(BIN / name), "server"] for name in names}
    servers = {name: {"command": command, "extensions": [".py"], "wait_s": 50} for name, command in commands.items()}
    hermesd.configure(language_servers=servers)


def running(project):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() in ("ruff", "ty") and process.cwd() == str(project):
                found.append(process)
    return found
