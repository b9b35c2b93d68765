"""`hermesd install`: sets an editor up to run this installation."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import click

from hermesd.cli import jsonc
from hermesd.cli.output import say
from hermesd.core.errors import HermesError
from hermesd.relay.places import state_directory
from hermesd.settings import bundled
from hermesd.workspace import disk

# Each command, with the name of its folder of settings.
_VSCODES = {"code": "Code", "code-insiders": "Code - Insiders", "codium": "VSCodium", "code-server": "code-server"}

_settings_option = click.option(
    "--settings",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The editor's settings.json, if it is not in the usual place.",
)


@click.group()
def install() -> None:
    """Set an editor up to use hermesd. Safe to repeat."""


@install.command()
def neovim() -> None:
    """Link the plugin into Neovim's packages."""
    data = _xdg("DATA", ".local/share") / (os.environ.get("NVIM_APPNAME") or "nvim")
    plugin = data / "site/pack/hermesd/start/hermesd"
    links = {plugin / name: bundled("neovim") / name for name in ("plugin", "lua", "doc")}
    if plugin.is_symlink() or any(link.exists() and not link.is_symlink() for link in links):
        raise HermesError(f"{plugin} holds a copy that this command did not make. Move it away and try again.")
    disk.write(plugin / "hermesd-program", os.fsencode(_program()) + b"\n")
    # Links keep the plugin in step with the daemon when hermesd is upgraded.
    for link, target in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    say(f"Installed the plugin in {plugin}. Restart Neovim (0.11 or later) and run :Hermes.")
    if (data / "lazy").is_dir():
        spec = f"{{ dir = {json.dumps(str(plugin), ensure_ascii=False)} }}"
        say(f"lazy.nvim does not load packages, so add this to its plugins: {spec}")
    _mention_home()


@install.command()
@_settings_option
def zed(settings: Path | None) -> None:
    """Add hermesd to Zed's agents."""
    config = Path.home() / ".config" if sys.platform == "darwin" else _xdg("CONFIG", ".config")
    settings = settings or config / "zed/settings.json"
    agent = json.loads((bundled("zed") / "settings.json").read_text())["agent_servers"]["hermesd"]
    values: dict[tuple[str, ...], object] = {(key,): value for key, value in (agent | {"command": _program()}).items()}
    if os.environ.get("HERMESD_HOME"):
        values["env", "HERMESD_HOME"] = state_directory()
    _update(settings, {("agent_servers", "hermesd", *keys): value for keys, value in values.items()})
    say("In Zed, open the agent panel, press +, and choose hermesd.")


@install.command()
@click.option("--command", "editor", help=f"The editor's command. Default: the first of {', '.join(_VSCODES)}.")
@click.option("--vsix", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Another build to install.")
@_settings_option
def vscode(editor: str | None, vsix: Path | None, settings: Path | None) -> None:
    """Install the VS Code extension."""
    command = next(filter(None, map(shutil.which, [editor] if editor else _VSCODES)), None)
    if command is None:
        raise HermesError(
            f"Found no {editor or ' or '.join(_VSCODES)} on PATH. Give the editor's command with --command. On macOS, "
            "VS Code's command palette has \"Install 'code' command in PATH\"."
        )
    settings = settings or _vscode_settings(Path(command).name)
    values: dict[tuple[str, ...], object] = {("hermesd.path",): _program()}
    _edited(settings, values)  # Settings that cannot be changed stop us before the slow part.
    with tempfile.TemporaryDirectory() as folder:
        _run([command, "--install-extension", str((vsix or _pack_vsix(Path(folder))).absolute()), "--force"])
    _update(settings, values)
    say("Reload the editor's window, and open hermesd in the activity bar.")
    _mention_home()


def _vscode_settings(command: str) -> Path:
    if command not in _VSCODES:
        raise HermesError(f"Where {command} keeps its settings is not known. Give its settings.json with --settings.")
    if command == "code-server":  # It takes a program's path only from the settings of the machine that it serves.
        return _xdg("DATA", ".local/share") / "code-server/Machine/settings.json"
    config = Path.home() / "Library/Application Support" if sys.platform == "darwin" else _xdg("CONFIG", ".config")
    return config / _VSCODES[command] / "User/settings.json"


def _pack_vsix(folder: Path) -> Path:
    """Zips the extension that ships with hermesd. Editors read only a .vsix's `extension` folder."""
    source, vsix = bundled("vscode"), folder / "hermesd.vsix"
    with zipfile.ZipFile(vsix, "w") as archive:
        for file in (source / "package.json", source / "README.md", *source.glob("dist/*"), *source.glob("media/*")):
            archive.writestr(f"extension/{file.relative_to(source).as_posix()}", file.read_bytes())
    return vsix


def _run(command: list[str]) -> None:
    done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise HermesError(f"`{' '.join(command)}` failed:\n{(done.stdout + done.stderr).strip()[-3000:]}")


def _edited(path: Path, values: dict[tuple[str, ...], object]) -> bytes | None:
    """Makes the file's new bytes. Returns None if it already has these values."""
    found = disk.read(path)
    try:
        if found and json.detect_encoding(found[0]).startswith("utf-16"):
            raise ValueError("It is UTF-16, and the editor expects UTF-8")
        old = text = found[0].decode(errors="surrogateescape") if found else ""
        for keys, value in values.items():
            text = jsonc.assign(text, keys, value)
    except (ValueError, RecursionError) as error:
        raise _refusal(path, str(error), values) from None
    if text == old:
        return None
    if disk.write_obstacle(path.resolve(), found[1] if found else None):
        raise _refusal(path, "It is read-only", values)
    return text.encode(errors="surrogateescape")


def _refusal(path: Path, reason: str, values: dict[tuple[str, ...], object]) -> HermesError:
    wanted = ""
    for keys, value in values.items():
        wanted = jsonc.assign(wanted, keys, value)
    return HermesError(f"{path} was left as it is. {reason}. Mend that and try again, or add this yourself:\n{wanted}")


def _update(path: Path, values: dict[tuple[str, ...], object]) -> None:
    if data := _edited(path, values):
        disk.write(path.resolve(), data)
    say(f"Updated {path}." if data else f"{path} is already set up.")


def _program() -> str:
    """Finds this program's full path, since an editor started from the desktop may not have the shell's PATH."""
    for path in (Path(sys.argv[0]), Path(sys.executable).with_name("hermesd")):
        if path.name == "hermesd" and path.is_file():
            return os.path.abspath(path)
    return shutil.which("hermesd") or "hermesd"


def _xdg(kind: str, default: str) -> Path:
    given = Path(os.environ.get(f"XDG_{kind}_HOME", ""))
    return given if given.is_absolute() else Path.home() / default


def _mention_home() -> None:
    if os.environ.get("HERMESD_HOME"):
        say(f"To use {state_directory()}, start the editor with HERMESD_HOME set to it.")
