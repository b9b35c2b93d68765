"""`hermesd skills`. It works on the files, with no daemon; sessions notice the changes."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from hermesd.chat.text import short_path
from hermesd.cli import skill_copies as copies
from hermesd.cli.output import json_option, say, say_diff, say_error, say_json, warn
from hermesd.core.errors import HermesError, InvalidInput, NotFound
from hermesd.core.suspicion import unhidden
from hermesd.core.text import count, listed, one_line
from hermesd.knowledge import front_matter, places
from hermesd.knowledge.skills import FILE, NAME, Found, Root, Skill, discover, read_text, roots
from hermesd.settings import config_path, home, load_config
from hermesd.workspace import disk, git

_PREVIEW_LINES = 60
_LISTED_FILES = 40
_BODY = (
    "1. The first step, with its exact command.\n2. What tends to go wrong, and why.\n3. How to tell that it worked."
)

_project_option = click.option("--project", is_flag=True, help="For this project only.")
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
_force = click.option("--force", is_flag=True, help="With --yes: go on despite the scan's findings or a conflict.")


@click.group()
def skills() -> None:
    """List, show, create, install, update and remove skills."""


@skills.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the skills that this folder sees. Files that cannot be used are named on stderr."""
    found, disabled = _found(), load_config(home()).skills.disabled
    rows = [_json_row(skill, disabled) for skill in found.skills.values()]
    if as_json:
        say_json(rows)
    else:
        width = max((len(row["name"]) for row in rows), default=0)
        for row in rows:
            state = row["unavailable"] or ("draft" if row["status"] == "draft" else None)
            about = one_line(row["description"], 100) + (f" ({state})" if state else "")
            say(f"{row['name']:<{width}}  {row['origin']:<7}  {about}", dim=bool(row["unavailable"]))
    for fault in found.faults:
        warn(fault)


@skills.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print a skill's SKILL.md. Its place goes to stderr."""
    skill = _named(name)
    text = read_text(skill.path)
    if as_json:
        say_json(_json_row(skill, load_config(home()).skills.disabled) | {"content": text})
    else:
        say(str(skill.path), err=True, dim=True)
        say(unhidden(text).removesuffix("\n"))


@skills.command()
@click.argument("name")
@click.option("--description", help="One line that says when to use it.")
@_project_option
def new(name: str, description: str | None, project: bool) -> None:
    """Start a skill of your own, and print the path of the file to edit."""
    if not NAME.fullmatch(name):
        raise InvalidInput("A skill's name is up to 64 lower-case letters, digits and single hyphens.")
    path = _free_folder(name, project) / FILE
    description = one_line(description or "", 1024) or f"Use when asked for {name.replace('-', ' ')}"
    disk.write(path, front_matter.render({"name": name, "description": description}, _BODY).encode())
    say(str(path))
    _warn_if_hidden(name, path.parent)


@skills.command()
@click.argument("source")
@click.argument("names", nargs=-1)
@click.option("--ref", metavar="BRANCH|TAG", help="For a git URL.")
@_project_option
@_yes
@_force
def install(source: str, names: tuple[str, ...], ref: str | None, project: bool, yes: bool, force: bool) -> None:
    """Copy the skills in SOURCE, a folder or a git URL, after a scan and a preview. NAMES picks some of them."""
    origin, failed = copies.source_named(source, ref), False
    offered: dict[str, tuple[Skill, copies.Record]] = {}
    with copies.fetched(origin) as top:
        for folder in copies.folders_in(top, origin):
            place = structs.replace(origin, folder=str(folder.relative_to(top)))
            try:
                skill, files = copies.read_skill(folder)
                offered.setdefault(skill.name, (skill, copies.Record(place, files)))
            except HermesError as error:
                if not names or folder.name in names:
                    say_error(f"Cannot install {place}: {str(error).rstrip('.')}.")
                    failed = True
    if missing := [name for name in names if name not in offered]:
        raise NotFound(f"{origin} has no usable skill {missing[0]!r}. It has: {', '.join(offered) or 'none'}.")
    for name in dict.fromkeys(names or offered):
        skill, record = offered[name]
        try:
            folder = _free_folder(name, project)
            _preview(skill, record)
            if _agreed(f"Install {name}?", copies.scan(record.files), yes=yes, force=force):
                copies.install(_free_folder(name, project), record.files, record)
                say(f"Installed {name} in {folder}.")
                _warn_if_hidden(name, folder)
        except HermesError as error:
            say_error(str(error))
            failed = True
    sys.exit(int(failed))


@skills.command()
@click.argument("names", nargs=-1)
@_yes
@_force
def update(names: tuple[str, ...], yes: bool, force: bool) -> None:
    """Fetch installed skills again: those with these NAMES, or all. Your own changes to them are kept."""
    chosen = [_named(name, ours_first=True) for name in names]
    chosen = chosen or [x for x in _found(only_ours=True).skills.values() if (x.path.parent / copies.RECORD).exists()]
    failed = False
    for skill in chosen:
        try:
            _update(skill, yes=yes, force=force)
        except HermesError as error:
            say_error(f"{skill.name} was not updated: {str(error).rstrip('.')}.")
            failed = True
    if not chosen:
        say("No skill was installed from a folder or a git URL.", err=True)
    sys.exit(int(failed))


def _update(skill: Skill, *, yes: bool, force: bool) -> None:
    folder = _own_folder(skill)
    if not (record := copies.record_in(folder)):
        raise InvalidInput("it was not installed with `hermesd skills install`")
    with copies.fetched(record.source) as top:
        latest, theirs = copies.read_skill(copies.folders_in(top, record.source)[0])
    if latest.name != skill.name and theirs.get(latest.path.name) != record.files.get(latest.path.name):
        raise InvalidInput(f"the source now calls it {latest.name}; install that instead")
    if theirs == record.files:
        say(f"{skill.name} is up to date.")
        return
    ours = copies.read_files(folder)
    result, conflicts = copies.merged(record.files, ours, theirs)
    say(f"{skill.name}, from {record.source}", err=True, bold=True)
    _show_changes(ours, result)
    warnings = copies.scan({name: file for name, file in theirs.items() if file != record.files.get(name)})
    warnings += [f"you changed {name} in the same place as the source, whose version would win" for name in conflicts]
    if _agreed(f"Update {skill.name}?", warnings, yes=yes, force=force):
        if copies.read_files(folder) != ours:
            raise HermesError("it was edited meanwhile; run this again")
        kept = copies.install(folder, result, copies.Record(record.source, theirs))
        say(f"Updated {skill.name}. What it was is kept in {kept}.")


@skills.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a skill from hermesd's state directory. A copy is kept."""
    # One that cannot be parsed has no name but its folder's.
    folders = [_skills_folder(project) / name for project in (True, False) if NAME.fullmatch(name)]
    broken = next(filter(Path.is_dir, folders), None)
    if name not in _found(only_ours=True).skills and broken and (broken / FILE).exists():
        folder = broken
    else:
        folder = _own_folder(_named(name, ours_first=True))
    say(f"Removed {name}. A copy is kept in {copies.archive(folder)}.")


def _skills_folder(project: bool) -> Path:
    return places.skills_folder(home(), str(git.project_of(Path.cwd())) if project else None)


def _roots() -> list[Root]:
    return roots(home(), Path.home(), Path.cwd())


def _found(*, only_ours: bool = False) -> Found:
    return discover([root for root in _roots() if root.origin == "state" or not only_ours])


def _named(name: str, *, ours_first: bool = False) -> Skill:
    if skill := (_found().skills | (_found(only_ours=True).skills if ours_first else {})).get(name.lower()):
        return skill
    folders = [structs.replace(root, folder=root.folder / name) for root in _roots() if NAME.fullmatch(name)]
    faults = discover(folders).faults
    raise NotFound(faults[0] if faults else f"There is no skill {name!r}. See `hermesd skills list`.")


def _own_folder(skill: Skill) -> Path:
    folder, root = skill.path.parent, skill.root
    if root.origin != "state" or folder == root.folder or not folder.parent.resolve().is_relative_to(home()):
        raise InvalidInput(
            f"{skill.path} is not a skill's folder in hermesd's state directory, so it is left alone. To turn it off, "
            f'put "{skill.name}" in `disabled` under [skills] in {config_path(home())}.'
        )
    return folder


def _free_folder(name: str, project: bool) -> Path:
    parent = _skills_folder(project)
    same = discover([root for root in _roots() if root.folder == parent]).skills.get(name)
    if same or os.path.lexists(parent / name):
        where = same.path.parent if same else parent / name
        raise InvalidInput(f"{where} exists already. See `hermesd skills update` and `hermesd skills remove`.")
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    return parent / name


def _warn_if_hidden(name: str, folder: Path) -> None:
    if (winner := _found().skills.get(name)) and winner.path.parent != folder:
        say(f"In this folder, {short_path(str(winner.path))} has the same name and is used instead.", err=True)


def _json_row(skill: Skill, disabled: tuple[str, ...]) -> dict[str, Any]:
    return {
        "name": skill.name,
        "description": skill.description,
        "path": str(skill.path),
        "origin": skill.root.origin,
        "scope": "project" if skill.root.in_project else "global",
        "status": skill.status,
        "unavailable": skill.hindrance(disabled),
    }


def _preview(skill: Skill, record: copies.Record) -> None:
    say(f"\n{skill.name}, from {record.source}", err=True, bold=True)
    lines = unhidden(record.files[skill.path.name].text or "").strip().split("\n")
    say("\n".join(f"  │ {line}" for line in lines[:_PREVIEW_LINES]), err=True)
    if rest := lines[_PREVIEW_LINES:]:
        say(f"  │ … and {count(len(rest), 'more line')}", err=True, dim=True)
    scripts = [name for name, file in record.files.items() if copies.is_script(name, file)]
    others = [name for name in record.files if name not in (*scripts, skill.path.name)]
    for title, names in (("Scripts, which the agent may ask to run", scripts), ("Other files", others)):
        if names:
            say(f"{title}: {listed(names, _LISTED_FILES)}", err=True)


def _show_changes(old: copies.Files, new: copies.Files) -> None:
    for name in sorted({*old, *new}):
        before, after = old.get(name), new.get(name)
        if after is None:
            say(f"{name} is deleted.", err=True, bold=True)
        elif before == after:
            continue
        elif after.text is None or (before and before.text in (None, after.text)):
            say(f"{name} is {'changed' if before else 'new'}, in a way that a diff cannot show.", err=True, bold=True)
        else:
            say_diff(name + " (a script)" * copies.is_script(name, after), before.text if before else None, after.text)


def _agreed(question: str, warnings: list[str], *, yes: bool, force: bool) -> bool:
    for warning in warnings:
        warn(f"Warning: {warning}.")
    if yes and warnings and not force:
        raise InvalidInput("Stopped at the warnings above. If they are harmless, add --force.")
    if not yes and not sys.stdin.isatty():
        raise InvalidInput("There is no terminal to ask on. Add --yes to go ahead.")
    return yes or click.confirm(question, err=True)
