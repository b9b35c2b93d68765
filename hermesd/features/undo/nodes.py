"""Changes to symbolic links, folders and modes, which are what a workspace holds besides files' contents. Blocking."""

import contextlib
import os
from collections.abc import Sequence

from hermesd.core.entries import FileMode, Folder, Node, NodeEdit, Symlink
from hermesd.workspace.scan import status_of
from hermesd.workspace.snapshots import node_of


def node_at(path: str) -> Node | None:
    with contextlib.suppress(OSError):
        return node_of(status_of(path))
    return None


def remove(nodes: Sequence[NodeEdit]) -> list[str]:
    """Remove the links and empty folders that go or are replaced. Returns the paths at which that failed."""
    failed = []
    for node in sorted(nodes, key=lambda node: node.path, reverse=True):
        try:
            if isinstance(node.before, Symlink) and node_at(node.path) == node.before:
                os.unlink(node.path)
            elif isinstance(node.before, Folder) and not isinstance(node.after, Folder):
                os.rmdir(node.path)
        except OSError:
            failed.append(node.path)
    return failed


def create(nodes: Sequence[NodeEdit]) -> list[str]:
    """Make the links and folders, and set the modes. Returns the paths at which that failed."""
    failed = []
    # Deepest first, since a folder's mode may forbid writing in it.
    for node in sorted(nodes, key=lambda node: node.path, reverse=True):
        try:
            if isinstance(node.after, Symlink):
                os.makedirs(os.path.dirname(node.path), exist_ok=True)
                os.symlink(node.after.target, node.path)
            elif isinstance(node.after, Folder):
                os.makedirs(node.path, exist_ok=True)
            if isinstance(node.after, Folder | FileMode) and type(node_at(node.path)) is type(node.after):
                os.chmod(node.path, node.after.mode)
        except OSError:
            failed.append(node.path)
    return failed
