import os
import re

import pytest

from tests.editors.neovim.driver import Neovim


@pytest.fixture
def start():
    """Starts a Neovim. The test fails if one of them has shown a Lua or Vim error."""
    started = []

    def start(installation, *files, **options):
        started.append(Neovim(installation, *files, version=os.environ.get("NVIM_VERSION", "0.12"), **options))
        return started[-1]

    yield start
    try:
        for nvim in started:
            if nvim.running:
                assert not re.search(r"E\d+:|stack traceback|deprecated", nvim.messages), nvim.messages
    finally:
        for nvim in started:
            nvim.close()
