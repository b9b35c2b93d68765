"""`hermesd sessions` and `hermesd grants`."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import BinaryIO

import click

from hermesd.cli.client import Client, Json, Refused
from hermesd.cli.output import json_option, say, say_json
from hermesd.core.text import count, one_line

_SHORTEST_PREFIX = 4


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
    if not found:
        raise Refused(f"No session's id starts with {prefix!r}. See `hermesd sessions list --all`.")
    if len(found) > 1 or len(prefix) < _SHORTEST_PREFIX:
        raise Refused(f"{prefix!r} is too short to name one session. Give more of the id.")
    return found[0]


def update_time(row: Json) -> str:
    return _local_time(row["updatedAt"])


def _local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}"


@click.group()
def sessions() -> None:
    """List, search, show, export, import and delete sessions."""


@sessions.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Every folder's, not just this one's.")
@json_option
def list_(everywhere: bool, as_json: bool) -> None:
    """List this folder's sessions, latest first."""
    rows = list(listed(Client(), None if everywhere else os.getcwd()))
    if as_json:
        names = ("cwd", "title", "updatedAt")
        say_json([{"id": r["sessionId"], **{name: r[name] for name in names}, "running": "_meta" in r} for r in rows])
        return
    rows = [row for row in rows if row["title"]]  # Editors open sessions that never get a prompt.
    for row in rows:
        extra = (" [running]" if "_meta" in row else "") + (f"  ({row['cwd']})" if everywhere else "")
        say(f"{row['sessionId']}  {update_time(row)}  {row['title']}{extra}")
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
            _say_prompt(" ".join(part.get("uri") or part.get("text", "[image]") for part in entry["parts"]))
        elif entry["type"] == "commanded":
            _say_prompt(entry["command"])
            say(entry["reply"])
        elif entry["type"] == "call_ended":
            say(f"{'✓' if entry['ok'] else '✗'} {entry['view']['title']}", dim=True)
        elif entry["type"] in ("answered", "noticed") and entry.get("text"):
            say(entry["text"])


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
    scope = "all" if everywhere else "project"
    hits = Client().request("_hermesd/search", query=words, cwd=os.getcwd(), limit=limit, scope=scope)["hits"]
    if as_json:
        say_json(hits)
        return
    for hit in hits:
        where = f"  ({hit['cwd']})" if everywhere else ""
        say(f"{hit['sessionId']}  {_local_time(hit['at'])}  {hit.get('title') or ''}{where}", bold=True)
        say(f"  {hit['role']}: {one_line(hit['text'], 500)}")
    if not hits:
        say("Nothing found." if everywhere else "Nothing found in this project. --all searches the others.", err=True)


@sessions.command()
def reindex() -> None:
    """Build the search index afresh from the sessions."""
    say(f"Indexed {count(Client().request('_hermesd/cli/reindex')['sessions'], 'session')}.")


@sessions.command()
@click.argument("ids", nargs=-1)
def export(ids: tuple[str, ...]) -> None:
    """Print sessions as JSON Lines: those with these IDS, or all that are not empty."""
    client = Client()
    for row in [find_session(client, prefix) for prefix in ids] or [r for r in listed(client, None) if r["title"]]:
        click.echo(client.request("_hermesd/cli/export", sessionId=row["sessionId"])["line"].encode())


@sessions.command("import")
@click.argument("file", type=click.File("rb"))
def import_(file: BinaryIO) -> None:
    """Add the sessions in a JSON Lines FILE, or - for stdin. Ids that exist are skipped."""
    result = import_sessions(file, file.name)
    skipped = f" Skipped {len(result['skipped'])} whose id exists already." if result["skipped"] else ""
    say(f"Imported {count(len(result['imported']), 'session')}.{skipped}")


def import_sessions(lines: Iterable[bytes], name: str) -> Json:
    """Returns the ids `imported` and `skipped`."""
    # A copy, so that the daemon reads a regular file whatever was given.
    with tempfile.NamedTemporaryFile(prefix="hermesd-import-") as copy:
        copy.writelines(lines)
        copy.flush()
        return Client().request("_hermesd/cli/import", path=copy.name, name=name)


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
