"""A real Neovim with the plugin loaded, driven by keys over its RPC socket."""

import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import msgspec

from tests.support import programs
from tests.support.editor import WAIT_S
from tests.support.installation import eventually

PLUGIN = Path(__file__).resolve().parents[3] / "editors" / "neovim"
_READING_S = 1
_PICK = """local wanted = ...
vim.ui.select = function(items, options, choose)
  choose(vim.iter(items):find(function(item) return (options.format_item or tostring)(item):find(wanted, 1, true) end))
end"""
_SCREEN = """local rows = {}
for row = 1, vim.o.lines do
  rows[row] = vim.iter(vim.fn.range(1, vim.o.columns)):map(function(x) return vim.fn.screenstring(row, x) end):join("")
end
return table.concat(rows, "\\n")"""


class Neovim:
    """`with Neovim(hermesd, "a.py") as nvim: nvim.ask("Do it"); nvim.wait_request()` leaves a request open."""

    def __init__(self, installation, *files, version="0.12", options=None, env=None, terminal=(), installed=False):
        self._project = installation.project
        self._folder = Path(tempfile.mkdtemp(prefix="nvim"))
        address = self._folder / "socket"
        command = [*terminal, programs.conda(f"nvim={version}") / "bin/nvim", "-n", "-i", "NONE", "--listen", address]
        command += [] if terminal else ["--headless", "--cmd", "set columns=160 lines=50"]
        if not installed:
            settings = msgspec.json.encode({"program": installation.program, **(options or {})}).decode()
            command += ["--clean", "--cmd", f"set runtimepath^={PLUGIN}"]
            command += ["--cmd", f"lua require('hermesd').setup(vim.json.decode([==[{settings}]==]))"]
        self._process = subprocess.Popen(
            [*command, *files],
            cwd=installation.project,
            env=installation.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(WAIT_S)
        eventually(lambda: self._socket.connect_ex(str(address)) == 0)
        self.wait("vim.v.vim_did_enter == 1")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def call(self, method, *arguments):
        self._socket.sendall(msgspec.msgpack.encode([0, 1, method, arguments]))
        data = b""
        while True:
            data += (more := self._socket.recv(1 << 20))
            assert more, "Neovim has exited."
            try:
                _, _, error, result = msgspec.msgpack.decode(data)
            except msgspec.DecodeError:
                continue
            assert error is None, error
            return result

    def lua(self, code, *arguments):
        return self.call("nvim_exec_lua", code, arguments)

    def value(self, expression):
        return self.lua(f"return {expression}")

    def command(self, command):
        self.call("nvim_command", command)

    def keys(self, keys):
        """Types the keys. Neovim takes them before it answers another request."""
        self.call("nvim_input", keys)

    def answer(self, keys):
        """Types the keys once there has been time to read a question. An answer that comes sooner does not count."""
        time.sleep(_READING_S)
        self.keys(keys)

    def ask(self, text):
        self.command(f"Hermes ask {text}")

    def keep_typing(self, keys, until):
        """As a held key does, until the check holds and for a second more."""
        self.until(lambda: (self.keys(keys), until())[1])
        for _ in range(20):
            self.keys(keys)
            time.sleep(0.05)

    def set_mode(self, mode):
        self.command(f"Hermes mode {mode}")
        self.wait(f"(require('hermesd.conversation').setting('mode') or {{}}).currentValue == '{mode}'")

    def screenshot(self, name):
        """Returns the screen as text, and saves it beside the project."""
        self.command("redraw")
        self._project.with_name(f"{name}.txt").write_text(screen := self.lua(_SCREEN))
        return screen

    def will_pick(self, text):
        """Stands for the user's picker, and chooses the first entry that holds the text."""
        self.lua(_PICK, text)

    def text(self, name="%"):
        """A buffer's text. `hermesd://chat` is the conversation."""
        return "\n".join(self.call("nvim_call_function", "getbufline", [name, 1, "$"]))

    @property
    def running(self):
        return self._process.poll() is None

    @property
    def chat(self):
        return self.text("hermesd://chat")

    @property
    def status(self):
        return self.value("require('hermesd').status()")

    @property
    def messages(self):
        return self.value("vim.fn.execute('messages')")

    def until(self, check):
        deadline = time.monotonic() + WAIT_S
        while not (result := check()):
            assert time.monotonic() < deadline, f"It never happened.\n{self.status}\n{self.chat}\n{self.messages}"
            time.sleep(0.02)
        return result

    def wait(self, expression):
        return self.until(lambda: self.value(expression))

    def wait_chat(self, text):
        self.until(lambda: text in self.chat)

    def wait_request(self, holding=""):
        """Until a permission request or a question is shown and has been read. It stays open."""
        self.until(lambda: "waiting" in self.status and "┃" in (chat := self.chat) and holding in chat)
        time.sleep(_READING_S)

    def wait_status(self, word):
        self.until(lambda: word in self.status)

    def wait_ready(self, holding=""):
        self.until(lambda: holding in self.chat and "ready" in self.status)

    def wait_lsp(self):
        self.wait("#vim.lsp.get_clients({ name = 'hermesd', bufnr = 0 }) == 1")

    def close(self):
        if self.running:
            self._socket.sendall(msgspec.msgpack.encode([2, "nvim_input", ["<C-\\><C-n>:qall!<CR>"]]))
            try:
                self._process.wait(WAIT_S)
            finally:
                self._process.kill()
        self._socket.close()
        shutil.rmtree(self._folder, ignore_errors=True)
