"""`hermesd sessions` and `hermesd grants`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from datetime import datetime
from typing import BinaryIO

import click

from hermesd.cli.client import Client, Json, Refused
from hermesd.cli.output import json_option, say, say_json
from hermesd.core.text import count


def listed(client: Client, cwd: str | None) -> Iterator[Json]:
    cursor = None
    while True:
        page = client.request("session/list", cwd=cwd, cursor=cursor)
        yield from page["sessions"]
        if not (cursor := page.get("nextCursor")):
            return


def find_session(client: Client, prefix: str) -> Json:
    """By its id, or by a start of it that no other has."""
    found = []
    for row in listed(client, None):
        if row["sessionId"] == prefix:
            return row
        if prefix and row["sessionId"].startswith(prefix):
            found.append(row)
    if len(found) != 1:
        raise Refused(
            f"{count(len(found), 'session')} with an id that starts with {prefix!r}. See `hermesd sessions list --all`."
        )
    return found[0]


def update_time(row: Json) -> str:
    return _local_time(row["updatedAt"])


def _local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


@click.group()
def sessions() -> None:
    """List, show, export, import and delete sessions."""


@sessions.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Every folder's, not just this one's.")
@json_option
def list_(everywhere: bool, as_json: bool) -> None:
    """List this folder's sessions, latest first."""
    rows = list(listed(Client(), None if everywhere else os.getcwd()))
    if as_json:
        say_json(
            [{"id": r["sessionId"], "cwd": r["cwd"], "title": r["title"], "updatedAt": r["updatedAt"]} for r in rows]
        )
        return
    for row in rows:
        extra = (" [running]" if "_meta" in row else "") + (f"  ({row['cwd']})" if everywhere else "")
        say(f"{row['sessionId']}  {update_time(row)}  {row['title'] or '(empty)'}{extra}")
    if not rows:
        say("No sessions." if everywhere else "No sessions in this folder. --all lists the others.", err=True)


@sessions.command()
@click.argument("session")
@json_option
def show(session: str, as_json: bool) -> None:
    """Print a SESSION, given its id or the start of it."""
    client = Client()
    exported = json.loads(
        client.request("_hermesd/cli/export", sessionId=find_session(client, session)["sessionId"])["line"]
    )
    if as_json:
        say_json({name: exported.get(name) for name in ("id", "cwd", "title", "messages")})
        return
    say(f"{exported.get('title') or '(empty)'}  ({exported['cwd']})", bold=True)
    for entry in (row["entry"] for row in exported.get("log", [])):
        if entry["type"] == "prompted":
            say(
                "\n> " + " ".join(part.get("uri") or part.get("text", "[image]") for part in entry["parts"]) + "\n",
                fg="cyan",
            )
        elif entry["type"] == "commanded":
            say(f"\n> {entry['command']}\n\n{entry['reply']}", fg="cyan")
        elif entry["type"] == "call_ended":
            say(f"{'✓' if entry['ok'] else '✗'} {entry['view']['title']}", dim=True)
        elif entry["type"] in ("answered", "noticed") and entry.get("text"):
            say(entry["text"])


@sessions.command()
@click.argument("ids", nargs=-1)
def export(ids: tuple[str, ...]) -> None:
    """Print sessions as JSON Lines: those with these IDS, or all."""
    client = Client()
    for row in [find_session(client, prefix) for prefix in ids] or list(listed(client, None)):
        click.echo(client.request("_hermesd/cli/export", sessionId=row["sessionId"])["line"].encode())


@sessions.command("import")
@click.argument("file", type=click.File("rb"))
def import_(file: BinaryIO) -> None:
    """Add the sessions in a JSON Lines FILE, or - for stdin. Ids that exist are skipped."""
    # A copy, so that the daemon reads a regular file whatever was given.
    with tempfile.NamedTemporaryFile(prefix="hermesd-import-") as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        result = Client().request("_hermesd/cli/import", path=copy.name, name=file.name)
    skipped = f" Skipped {len(result['skipped'])} whose id exists already." if result["skipped"] else ""
    say(f"Imported {count(len(result['imported']), 'session')}.{skipped}")


@sessions.command()
@click.argument("ids", nargs=-1, required=True)
def delete(ids: tuple[str, ...]) -> None:
    """Delete the sessions with these IDS, for good."""
    client = Client()
    for session in dict.fromkeys([find_session(client, prefix)["sessionId"] for prefix in ids]):
        client.request("session/delete", sessionId=session)
        say(f"Deleted {session}.")


@click.group()
def grants() -> None:
    """List and revoke what is always allowed in this project."""


@grants.command("list")
@json_option
def list_grants(as_json: bool) -> None:
    """List this project's grants."""
    rows = Client().request("_hermesd/cli/grants", cwd=os.getcwd())["grants"]
    if as_json:
        say_json(rows)
    else:
        say(
            "\n".join(f"{row['id']:>4}  {row['kind']}: {row['subject']}" for row in rows)
            or "This project has no grants."
        )


@grants.command()
@click.argument("which", metavar="NUMBER|all")
def revoke(which: str) -> None:
    """Revoke a grant."""
    say(f"Revoked {count(Client().request('_hermesd/cli/revoke', cwd=os.getcwd(), which=which)['revoked'], 'grant')}.")
