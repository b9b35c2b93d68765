"""Gets files ready for ripgrep, so that it searches the text that read_file shows, and no secret."""

import os
from collections.abc import Sequence
from pathlib import Path

from anyio import from_thread, to_thread

from hermesd.agent import Turn
from hermesd.environments import ripgrep
from hermesd.policy.paths import is_secret
from hermesd.tools.search_scope import UNREADABLE, Omissions
from hermesd.workspace import disk
from hermesd.workspace.content import Content
from hermesd.workspace.notebooks import Notebook, is_notebook

_SAMPLE_BYTES = 4096
# A NUL, or bytes that cannot be UTF-8. It picks the few files whose encoding has to be found.
_NOT_UTF8 = (
    r"(?-u)[\x00\xc0\xc1\xf5-\xff]|(?:^|[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2})[\x80-\xbf]"
    r"|(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})(?:[^\x80-\xbf]|$)"
)
_TOO_LARGE = "Large and not UTF-8, so search them with a command"


class Texts:
    """Prepares one search's files, a batch at a time. Converted copies go into the scratch folder."""

    def __init__(self, turn: Turn, root: Path, scratch: str, left: Omissions) -> None:
        self.has_notebooks = False
        self._turn, self._root, self._scratch, self._left = turn, root, scratch, left
        self._real_root = Path(os.path.realpath(root))

    async def prepare(self, files: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """The paths to search, each with the file that it stands for; and the binary files."""
        if not (files := await to_thread.run_sync(lambda: list(filter(self._may_search, files)))):
            return {}, []
        scan = ["--files-with-matches", "--text", "--encoding=none", f"--regexp={_NOT_UTF8}", "--", *files]
        odd = {*await ripgrep.paths(scan, self._turn.env, []), *filter(is_notebook, files)}
        paths = await to_thread.run_sync(self._copies, [file for file in files if file in odd]) if odd else {}
        texts = {path: file for file in files if (path := paths.get(file, file))}
        return texts, [file for file, path in paths.items() if path is None]

    def _may_search(self, file: str) -> bool:
        """A secret is not even searched, since whether it matches would tell what it holds."""
        path, state = Path(file), self._turn.territory.all_state
        real = path if self._real_root == self._root else self._real_root / path.relative_to(self._root)
        in_state = str(real).startswith(f"{state}/") and not self._real_root.is_relative_to(state)
        # The gate has judged the root, and so a file that is given as the root.
        if path != self._root and (in_state or is_secret(path) or (real != path and is_secret(real))):
            self._left.add("May hold secrets, so use read_file, which asks the user except in auto mode", file)
        elif not os.access(file, os.R_OK):
            self._left.add(UNREADABLE, file)
        else:
            return True
        return False

    def _copies(self, files: Sequence[str]) -> dict[str, str | None]:
        copies = {}
        for number, file in enumerate(files):
            from_thread.check_cancelled()
            copies[file] = self._copy(file, number)
        return copies

    def _copy(self, file: str, number: int) -> str | None:
        """The path of a copy in UTF-8. None for a binary file, and empty for one that has been left out."""
        try:
            with open(file, "rb", buffering=0) as stream:
                if os.fstat(stream.fileno()).st_size > disk.MAX_FILE_BYTES:
                    self._left.add(_TOO_LARGE, file)
                    return ""
                sample = stream.read(_SAMPLE_BYTES)
                is_binary = b"\0" in sample and Content.decode(sample).text is None
                if is_binary or (text := Content.decode(sample + stream.readall()).text) is None:
                    return None
            if notebook := Notebook.of(file, text):
                text, self.has_notebooks = notebook.as_text(), True
            (copy := Path(self._scratch, str(number))).write_bytes(text.encode(errors="replace"))
        except OSError:
            self._left.add(UNREADABLE, file)
            return ""
        return str(copy)
