"""Tests that use VS Code share one code-server and one window, since both are slow to start."""

import pytest

from tests.editors.vscode import workbench as vscode_workbench


@pytest.fixture(scope="session")
def workbench(tmp_path_factory):
    with vscode_workbench.started(tmp_path_factory.mktemp("vscode").resolve()) as started:
        yield started


@pytest.fixture
def vscode(workbench, tmp_path):
    """The window, on a new session. It has its own `model`, `hermesd` and `project`."""
    with workbench.fresh_window(tmp_path / "last.png") as window:
        yield window
