from tests.providers.wire import key_of
from tests.support.model import Raw, call

CHECKS = ["config", "keys", "model", "tool support", "daemon", "database", "ripgrep"]


def statuses(findings):
    assert all(finding["fix"] for finding in findings if finding["status"] in ("failed", "warning"))
    return {finding["check"]: finding["status"] for finding in findings}


def test_all_is_well(hermesd, model):
    model.script(call("ready"))
    lines = hermesd.run("doctor").stdout.splitlines()
    assert [line.partition(":")[0].split(None, 1) for line in lines] == [["ok", check] for check in CHECKS]


def test_broken_config_is_named_and_the_rest_is_still_checked(hermesd):
    hermesd.configure(model={"mian": "x"})
    findings = hermesd.json("doctor", code=1)
    assert list(statuses(findings).values()) == ["failed", "skipped", "skipped", "skipped", "ok", "ok", "ok"]
    assert "`main`" in findings[0]["detail"]


def test_a_missing_key(hermesd):
    hermesd.configure(providers={"test": {"api_key_env": "UNSET"}})
    findings = hermesd.json("doctor", code=1)
    assert statuses(findings)["keys"] == "failed" and "UNSET" in findings[1]["detail"]


def test_a_bad_key_in_a_pool_a_small_window_and_no_tool_support(hermesd, model):
    hermesd.configure(providers={"test": {"api_key_env": ["A", "B"], "context_window": 8000}})
    model.otherwise["main"] = lambda request: Raw(401, "revoked") if key_of(request) == "key-b" else "Just words."
    findings = hermesd.json("doctor", env={"A": "key-a", "B": "key-b"}, code=1)
    assert [statuses(findings)[check] for check in CHECKS[1:4]] == ["warning", "warning", "failed"]
    assert "key 2 of 2" in str(findings) and "desktop icon" in str(findings) and "key-b" not in str(findings)


def test_a_model_that_does_not_answer_and_a_damaged_database(fresh, model):
    model.script(Raw(404, "no such model"))
    (fresh.home / "sessions.db").write_bytes(b"not a database, by any means" * 100)
    found = statuses(fresh.json("doctor", code=1))
    assert (found["model"], found["tool support"], found["database"]) == ("failed", "skipped", "warning")
