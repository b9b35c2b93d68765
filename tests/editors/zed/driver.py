"""A real Zed on a virtual screen, with no network, driven by keys."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile

from tests.support import programs
from tests.support.installation import eventually

_START_S = 300
_SETTINGS = """// The user's own settings.
{
  "telemetry": {"diagnostics": false, "metrics": false},
  "auto_update": false,
  "auto_install_extensions": {"html": false},
  "edit_predictions": {"provider": "none"},
  "enable_language_server": false,
  "format_on_save": "off",
  "cursor_blink": false,
  "theme": "One Dark",
  "session": {"trust_all_worktrees": true, "restore_unsaved_buffers": false},
}
"""
NEW_THREAD, ALLOW, STOP, REJECT = "F6", "F7", "F8", "F9"
_KEYS = {
    NEW_THREAD: ["agent::NewExternalAgentThread", {"agent": {"custom": {"name": "hermesd"}}}],
    ALLOW: "agent::AllowOnce",
    STOP: "editor::Cancel",
    REJECT: "agent::RejectOnce",
}


class Zed(contextlib.ExitStack):
    def __init__(self, installation, *files):
        super().__init__()
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)
            self._start(installation, files)
            failing.pop_all()

    def _start(self, installation, files):
        config = installation.user / ".config/zed"
        config.mkdir(parents=True, exist_ok=True)
        (config / "settings.json").write_text(_SETTINGS)
        (config / "keymap.json").write_text(json.dumps([{"bindings": {k.lower(): v for k, v in _KEYS.items()}}]))
        installation.run("install", "zed")
        # The daemon starts out here, where it can reach the model. Its socket is a file, which Zed can still open.
        installation.editor()
        self._env = installation.env | {
            "XDG_RUNTIME_DIR": self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
            "XKB_CONFIG_ROOT": "/usr/share/X11/xkb",
            "VK_ICD_FILENAMES": str(next(programs.conda("mesa-lavapipe").glob("share/vulkan/icd.d/lvp_icd*.json"))),
            "ZED_ALLOW_ROOT": "true",
            "ZED_ALLOW_EMULATED_GPU": "1",
        }
        screen = self._spawn("Xvfb", "-displayfd", "1", "-screen", "0", "1280x860x24", stdout=subprocess.PIPE)
        self._env["DISPLAY"] = f":{int(screen.stdout.readline())}"
        self._spawn("openbox")
        zed = programs.conda("zed=0.226") / "lib/zed/zed-editor"
        offline = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
        self._spawn(*offline, zed, installation.project, *(installation.project / name for name in files))
        eventually(lambda: installation.project.name in self.xdotool("getactivewindow", "getwindowname"), _START_S)

    def _spawn(self, *command, stdout=subprocess.DEVNULL):
        process = self.enter_context(
            subprocess.Popen(command, env=self._env, stdout=stdout, stderr=subprocess.DEVNULL, start_new_session=True)
        )
        self.callback(os.killpg, process.pid, signal.SIGTERM)
        return process

    def xdotool(self, *arguments):
        return subprocess.run(["xdotool", *map(str, arguments)], env=self._env, capture_output=True, text=True).stdout

    def press(self, *keys):
        self.xdotool("key", *keys)

    def type(self, text):
        self.xdotool("type", "--delay", 40, text)

    def screenshot(self, path):
        subprocess.run(["import", "-window", "root", path], env=self._env, check=True)
