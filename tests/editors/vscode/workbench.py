"""Builds the extension and a wheel, and runs code-server, Chromium and the daemon where they reach only loopback."""

import contextlib
import os
import shutil
import subprocess

from tests.editors.vscode.driver import EXTENSION, CodeServer, Window
from tests.editors.vscode.network import Loopback
from tests.support import distribution, programs
from tests.support.installation import Installation
from tests.support.model import Model


@contextlib.contextmanager
def started(root):
    from playwright.sync_api import sync_playwright  # Only `make test-editors` installs it.

    prefix = programs.conda("code-server=4.114")
    subprocess.run(["make", "-s", "-C", EXTENSION, "bundle"], check=True, stdout=subprocess.DEVNULL)
    chromium = shutil.which("chromium")
    assert chromium, "These tests need `chromium` on PATH."
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    network, installation = Loopback(), Installation(root / "user")
    installer = distribution.install("wheel", root) / "bin/hermesd"
    with contextlib.ExitStack() as stack:
        stack.callback(installation.stop)
        with network.inside():
            server = stack.enter_context(contextlib.closing(CodeServer(prefix, installation, installer)))
            browser = stack.enter_context(sync_playwright()).chromium.launch(
                executable_path=chromium, args=offline, chromium_sandbox=os.geteuid() != 0
            )
        stack.callback(browser.close)
        yield Workbench(network, server, browser, root / "shop")


class Workbench:
    def __init__(self, network, server, browser, project):
        self._network, self._server, self._browser, self._project = network, server, browser, project
        self._window = None
        project.mkdir()

    def open(self, place):
        """Another window, on a folder or a .code-workspace file that is not yet trusted."""
        return Window(self._browser, self._server, place)

    @contextlib.contextmanager
    def fresh_window(self, screenshot):
        """The screenshot shows how the test left it."""
        with self._network.inside():
            model = Model()
        with contextlib.closing(model):
            hermesd = self._server.installation.use(model, self._project)
            logged = len(hermesd.log)
            if self._window is None:
                self._window = self.open(self._project)
                self._window.trust()
            window = self._window
            window.model, window.hermesd = model, hermesd
            try:
                window.reset()
                yield window
            finally:
                window.page.screenshot(path=screenshot)
                hermesd.close_editors()
            assert "Traceback" not in hermesd.log[logged:], hermesd.log[logged:]
