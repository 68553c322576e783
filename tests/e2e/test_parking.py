"""An agent that waits gives up its process, and neither the user nor the model can tell."""

import json
from collections import Counter
from itertools import pairwise
from threading import Event

import pytest

from raider_worker.sessions.store import SessionStore
from tests.support.daemon import crash, events, find, hall_process, heard, spawn, start_daemon, until
from tests.support.plays import agent, all_gone, asked, bash, calls, of_type, play
from tests.support.world import PATIENCE, eventually

HOOKS = ("SessionStart", "SubagentStart", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop")


@pytest.fixture
def release(world):
    world.write(".raider-hall.yml", "park_after: 0\nraiders: {asker: {approvals: wait}}\n")
    yield (event := Event())
    event.set()


def held(release):
    return lambda _: release.wait(PATIENCE) and "report"


def parked(world, reference):
    def has_left():
        found = find(world, reference)
        assert found.live, (found.outcome, world.log())
        return found.state == "waiting" and found.pid is None and found

    return eventually(has_left, f"{reference} to be parked")


def approve(world, reference, command="approve"):
    eventually(lambda: parked(world, reference).request, "a request")
    world.hall(command, find(world, reference).id)


def test_a_run_goes_on_unchanged_after_each_kind_of_wait(world, model, release):
    log = world.folder / "hooks.log"
    command = f'cat >> {log}; [ -z "$CLAUDE_ENV_FILE" ] || echo export KEPT=yes > "$CLAUDE_ENV_FILE"'
    hooks = {event: [{"hooks": [{"type": "command", "command": command}]}] for event in HOOKS}
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    world.write("file", "old")
    read, second = ("read_file", {"path": "file"}), Event()
    edit = ("edit_file", {"path": "file", "old_string": "old", "new_string": "new"})
    lead = [
        calls(read, agent("first")),
        calls(bash("echo $KEPT | tee -a ran"), edit, agent("second", run_in_background=True)),
        "waiting",
        calls(bash("tee refused")),
        "done",
    ]
    server = model(play(lead=lead, first=[held(release)], second=[held(second)]))
    start_daemon(world)
    lead = spawn(world, "lead", name="asker")

    session = parked(world, lead).session
    eventually(lambda: SessionStore(world.root).in_use()(session), "the Hall to hold the session")
    release.set()
    approve(world, lead)
    heard(server, "lead", 3)
    parked(world, lead)
    second.set()
    approve(world, lead, "deny")
    assert until(world, lead, "completed").outcome.response == "done"

    assert [(world.root / name).read_text() for name in ("ran", "file")] == ["yes\n", "new"]
    assert not (world.root / "refused").exists()
    requests = [request.body for request in asked(server, "lead")]
    assert len(requests) == 5
    for before, after in pairwise(requests):
        assert after | {"messages": after["messages"][: len(before["messages"])]} == before
    seen = Counter(event["type"] for event in events(world))
    assert [seen[kind] for kind in ("run.started", "tool.call", "tool.result")] == [1, 6, 6]
    assert (seen["permission.asked"], seen["agent.warning"], seen["request.withdrawn"]) == (2, 0, 0)
    fired = Counter(json.loads(line)["hook_event_name"] for line in log.read_text().splitlines())
    assert [fired[event] for event in HOOKS] == [1, 2, 6, 2, 5, 1]
    journal = world.journal(session)
    assert len(of_type(journal, "run.started")) == 1
    assert sum(line.get("kind") == "environment" for line in journal) == 2
    assert journal[-1]["metrics"]["usage"]["calls"] == 5


def test_a_parked_agent_takes_mail_counts_its_steps_and_can_be_killed_or_outlive_a_hall(
    world, model, release
):
    server = model(
        play(
            limited=[calls(agent("child", run_in_background=True)), "waiting"],
            killed=[calls(agent("child"))],
            crashed=[calls(agent("child")), "done"],
            child=[held(release)],
        )
    )
    start_daemon(world)
    limited = spawn(world, "limited", "-o", "max_iterations=3")
    killed, crashed = spawn(world, "killed"), spawn(world, "crashed")

    parked(world, limited)
    world.hall("send", limited, "one")
    heard(server, "limited", 3)
    parked(world, limited)
    world.hall("send", limited, "two")
    assert until(world, limited, "failed").outcome.reason == "max_iterations"

    parked(world, killed)
    world.hall("kill", killed)
    *_, result, end = world.journal(until(world, killed, "cancelled").session)
    assert (result["status"], end["type"], end["status"]) == ("cancelled", "run.finished", "cancelled")

    parked(world, crashed)
    crash(hall_process(world))
    release.set()
    start_daemon(world)
    until(world, crashed, "completed")
    assert asked(server, "crashed")[-1].results[0].startswith("report")
    world.hall("stop")
    all_gone(world)


def test_an_approved_agent_call_starts_and_a_deleted_journal_is_restored(world, model, release):
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").write_text(json.dumps({"permissions": {"ask": ["Agent"]}}))
    server = model(play(lead=[calls(agent("child")), "done"], child=[held(release)]))
    start_daemon(world)
    lead = spawn(world, "lead", name="asker")

    approve(world, lead)
    heard(server, "child", 1)
    session = parked(world, lead).session
    SessionStore(world.root).path(session).unlink()
    release.set()

    until(world, lead, "completed")
    assert asked(server, "lead")[-1].results[0].startswith("report")
    assert len(of_type(world.journal(session), "tool.call")) == 1


def test_an_agent_stays_while_it_has_something_to_lose(world, model, release):
    world.allow("Bash")
    starts = {"shell": bash("true", run_in_background=True), "daemon": bash("sleep 600 >&- 2>&- &")}
    parts = {name: [calls(start, agent("child")), "done"] for name, start in starts.items()}
    model(play(**parts, plain=[calls(bash("true"), agent("child")), "done"], child=[held(release)]))
    start_daemon(world)
    pids = {name: until(world, spawn(world, name), "waiting").pid for name in starts}

    parked(world, spawn(world, "plain"))

    assert all(pids.values()) and {name: find(world, name).pid for name in starts} == pids
