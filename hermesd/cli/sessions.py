"""`hermesd sessions` and `hermesd grants`."""

import os
import tempfile
from typing import BinaryIO

import click
from msgspec import to_builtins

from hermesd.chat.text import local_time
from hermesd.cli.output import json_option, say, say_json
from hermesd.client import Client
from hermesd.client.admin import Admin
from hermesd.core.entries import Answered, CallEnded, Commanded, Image, Noticed, Prompted, Text
from hermesd.core.text import count, one_line


@click.group()
def sessions() -> None:
    """List, search, show, export, import and delete sessions."""


@sessions.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Every folder's, not just this one's.")
@json_option
def list_(everywhere: bool, as_json: bool) -> None:
    """List this folder's sessions, latest first."""
    rows = list(Client().list_sessions(None if everywhere else os.getcwd()))
    if as_json:
        names = ("id", "cwd", "title", "updatedAt", "running")
        say_json([dict(zip(names, (x.session_id, x.cwd, x.title, x.updated_at, x.running), strict=True)) for x in rows])
        return
    for row in (rows := [row for row in rows if row.title]):
        extra = " [running]" * row.running + f"  ({row.cwd})" * everywhere
        say(f"{row.session_id}  {local_time(row.updated_at)}  {row.title}{extra}")
    if not rows:
        say("No sessions." if everywhere else "No sessions in this folder. --all lists the others.", err=True)


@sessions.command()
@click.argument("session")
@json_option
def show(session: str, as_json: bool) -> None:
    """Print a SESSION, given its id or the start of it."""
    admin = Admin()
    stored = admin.read_session(admin.client.find_session(session).session_id)
    if as_json:
        say_json({"id": stored.id, "cwd": stored.cwd, "title": stored.title, "messages": stored.messages})
        return
    say(f"{stored.title or '(empty)'}  ({stored.cwd})", bold=True)
    for row in stored.log:
        match row.entry:
            case Prompted(parts):
                words = (x.text if isinstance(x, Text) else "[image]" if isinstance(x, Image) else x.uri for x in parts)
                _say_prompt(" ".join(words))
            case Commanded(command, reply):
                _say_prompt(command)
                say(reply)
            case CallEnded(ok=ok, view=view):
                say(f"{'✓' if ok else '✗'} {view.title}", dim=True)
            case Answered(text) | Noticed(text) if text:
                say(text)


def _say_prompt(text: str) -> None:
    say("\n> " + text.replace("\n", "\n> ") + "\n", fg="cyan")


@sessions.command()
@click.argument("query", nargs=-1, required=True)
@click.option("--all", "everywhere", is_flag=True, help="In every project, not just this one.")
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True, metavar="N", help="The most hits.")
@json_option
def search(query: tuple[str, ...], everywhere: bool, limit: int, as_json: bool) -> None:
    """Find messages in this project's sessions, best first. QUERY is a question, some words or an identifier."""
    if not (words := " ".join(query).strip()):
        raise click.UsageError("The query is empty.")
    hits = Admin().search(words, os.getcwd(), limit, "all" if everywhere else "project")
    if as_json:
        say_json(to_builtins(hits))
        return
    for hit in hits:
        say(f"{hit.session_id}  {local_time(hit.at)}  {hit.title}" + f"  ({hit.cwd})" * everywhere, bold=True)
        say(f"  {hit.role}: {one_line(hit.text, 500)}")
    if not hits:
        say("Nothing found." if everywhere else "Nothing found in this project. --all searches the others.", err=True)


@sessions.command()
def reindex() -> None:
    """Build the search index afresh from the sessions."""
    say(f"Indexed {count(Admin().reindex(), 'session')}.")


@sessions.command()
@click.argument("ids", nargs=-1)
def export(ids: tuple[str, ...]) -> None:
    """Print sessions as JSON Lines: those with these IDS, or all that are not empty."""
    admin = Admin(client := Client())
    for row in [client.find_session(prefix) for prefix in ids] or [x for x in client.list_sessions() if x.title]:
        click.echo(admin.export(row.session_id).encode())


@sessions.command("import")
@click.argument("file", type=click.File("rb"))
def import_(file: BinaryIO) -> None:
    """Add the sessions in a JSON Lines FILE, or - for stdin. Ids that exist are skipped."""
    # A copy, so that the daemon reads a regular file whatever was given.
    with tempfile.NamedTemporaryFile(prefix="hermesd-import-") as copy:
        copy.writelines(file)
        copy.flush()
        imported, skipped = Admin().import_sessions(copy.name, file.name)
    rest = f" Skipped {len(skipped)} whose id exists already." if skipped else ""
    say(f"Imported {count(len(imported), 'session')}.{rest}")


@sessions.command()
@click.argument("ids", nargs=-1, required=True)
def delete(ids: tuple[str, ...]) -> None:
    """Delete the sessions with these IDS, for good."""
    client = Client()
    for session in dict.fromkeys([client.find_session(prefix).session_id for prefix in ids]):
        client.delete_session(session)
        say(f"Deleted {session}.")


@click.group()
def grants() -> None:
    """List and revoke what is always allowed in this project."""


@grants.command("list")
@json_option
def list_grants(as_json: bool) -> None:
    """List this project's grants."""
    rows = Admin().grants(os.getcwd())
    if as_json:
        say_json(to_builtins(rows))
    else:
        say("\n".join(f"{row.id:>4}  {row.kind}: {row.subject}" for row in rows) or "This project has no grants.")


@grants.command()
@click.argument("which", metavar="NUMBER|all")
def revoke(which: str) -> None:
    """Revoke a grant."""
    say(f"Revoked {count(Admin().revoke(os.getcwd(), which), 'grant')}.")
