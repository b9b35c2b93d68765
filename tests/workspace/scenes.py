"""Short ways to stage an edit through a real daemon."""

import re

from tests.support.model import call

ROWS = "".join(f"row {n:02}\n" for n in range(30))


def replace(path, old, new, **more):
    return call("patch", path=str(path), old_string=old, new_string=new, **more)


def patch(*lines):
    return call("patch", mode="patch", patch="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def shell(command):
    return call("terminal", command=command)


def kept_in(result):
    """The file that a result which was cut names."""
    return re.search(r"kept in (\S+) for read_file", result)[1]


def update(path, old, new):
    return f"*** Update File: {path}\n@@\n-{old}\n+{new}"


def turn(editor, model, *steps):
    """Run the steps as one turn, and give the last result that the model was shown."""
    model.script(*steps, "Done")
    assert editor.prompt() == "end_turn"
    return model.result


def write(folder, **files):
    """Underscores in a name stand for dots."""
    paths = [folder / name.replace("_", ".") for name in files]
    for path, data in zip(paths, files.values(), strict=True):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return paths[0] if len(paths) == 1 else paths


def put(folder, files):
    """Writes files by their exact paths, with any missing folders."""
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def state(folder):
    """Every file, link and folder, with its mode and its bytes or target."""

    def of(path):
        return path.readlink() if path.is_symlink() else (path.stat().st_mode, path.is_file() and path.read_bytes())

    return {str(path.relative_to(folder)): of(path) for path in folder.rglob("*") if ".git" not in path.parts}


def notes(permission):
    return "\n".join(c["content"]["text"] for c in permission["toolCall"]["content"] if c["type"] == "content")


def diffs(tool_call):
    return [(c["path"], c.get("oldText"), c["newText"]) for c in tool_call["content"] if c["type"] == "diff"]


def meanwhile(action):
    """Allow, once the user has done something while the prompt was open."""
    return lambda _: (action(), "allow")[1]
