import pytest

from tests.lsp.editor import LspEditor


@pytest.fixture
async def connect(hermesd):
    editors = []

    async def start(identity="one", encoding="utf-16", profile="neovim@v0.11.0"):
        editors.append(editor := LspEditor())
        await editor.start(hermesd, identity, encoding, profile)
        return editor

    yield start
    for editor in editors:
        if not editor.client.stopped:
            await editor.client.shutdown_session()
        await editor.client.stop()
