import contextlib

import psutil
import pytest

from tests.languages.servers import running


@pytest.fixture(autouse=True)
def _end_servers(request):
    """The shared daemon would keep each test's servers for ten minutes."""
    project = request.getfixturevalue("project") if "hermesd" in request.fixturenames else None
    yield
    for process in running(project) if project else ():
        with contextlib.suppress(psutil.Error):
            process.kill()
