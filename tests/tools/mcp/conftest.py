import pytest

from tests.tools.mcp.rig import FORMS, PLAIN, Served


@pytest.fixture
def served():
    server = Served()
    yield server
    server.close()


@pytest.fixture
def plain(hermesd):
    """Opens a session with the plain server, given further settings."""

    def open_session(mode="auto", permit="allow", capabilities=FORMS, **settings):
        hermesd.configure(mcp_servers={"plain": PLAIN | settings})
        return hermesd.editor(permit=permit, capabilities=capabilities).new(mode)

    return open_session
