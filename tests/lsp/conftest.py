import pytest

from tests.lsp.editor import LspEditor


@pytest.fixture
async def connect(hermesd):
    editors = []

    async def start(identity="one", encoding="utf-16", profile="neovim@v0.11.0", name=None):
        editors.append(editor := LspEditor())
        await editor.start(hermesd, identity, encoding, profile, name)
        return editor

    yield start
    for editor in editors:
        if not editor.client.stopped:
            await editor.client.shutdown_session()
        await editor.client.stop()
