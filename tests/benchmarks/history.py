"""A long history, all in one project: importing, indexing, listing and searching it."""

import itertools
import json
import random
import statistics
import time

from tests.benchmarks.rig import compared, installed, measure, warm
from tests.support import editor as editors

# As in English, the commonest words are those that say nothing.
_COMMONEST = "the of and to a in is that it for you was with on as have be at this are i from or by"
_WORDS = [*_COMMONEST.split(), *(f"w{number}x" for number in range(50_000))]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_MAX_P95_MS = 50


def _text(chance, words):
    return " ".join(chance.choices(_WORDS, cum_weights=_ZIPF, k=words))


def _costs(hermesd, project, sessions):
    chance = random.Random(1)
    with open(project / "all.jsonl", "w") as file:
        for number in range(sessions):
            messages = [
                {"role": role, "content": _text(chance, 30), "timestamp": "2026-01-01T00:00:00Z"}
                for role in ("user", "assistant") * 50
            ]
            print(json.dumps({"id": f"s{number}", "cwd": str(project), "messages": messages}), file=file)
    editor = hermesd.editor()

    def search():
        began = time.perf_counter()
        assert editor.request("_hermesd/search", query=_text(chance, 8), cwd=str(project))["hits"]
        return 1000 * (time.perf_counter() - began)

    def bring():
        editor.request("_hermesd/cli/import", path=str(project / "all.jsonl"), name="all.jsonl")
        search()

    def use():
        editor.load(editor.request("session/list", cwd=str(project))["sessions"][0]["sessionId"])
        editor.messages.clear()
        for _ in range(50):
            search()

    costs = measure(hermesd, bring), measure(hermesd, use)
    deleting = measure(hermesd, lambda: editor.request("session/delete", sessionId="s1"))
    return (*costs, deleting), statistics.quantiles([search() for _ in range(200)], n=20)[-1]


def run(scratch):
    editors.WAIT_S, results = 900, []
    for sessions in (1000, 10_000):
        with installed(scratch / str(sessions)) as (hermesd, model, project):
            warm(hermesd, model)
            results.append(_costs(hermesd, project, sessions))
    (usual, p95_ms), (tenfold, tenfold_p95_ms) = results
    for what, *costs in zip(("import and index", "list, load, 50 searches", "delete one"), usual, tenfold, strict=True):
        yield compared(f"1,000 → 10,000 sessions of 100 messages: {what}", *costs)
    yield "search, p95: 100,000 → 1,000,000 messages", f"{p95_ms:.0f} → {tenfold_p95_ms:.0f} ms", p95_ms <= _MAX_P95_MS
