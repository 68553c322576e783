import json
import resource
import sqlite3
from contextlib import closing
from threading import Event

import pytest

from hall.launchers.fork import ForkLauncher
from tests.support.daemon import (
    agents,
    crash,
    echo,
    find,
    hall_process,
    heard,
    spawn,
    start_daemon,
    until,
    worker_of,
)
from tests.support.model import Reply
from tests.support.plays import agent, asked, bash, calls, play, rules
from tests.support.programs import not_on_macos
from tests.support.world import eventually

pytestmark = pytest.mark.usefixtures("unguarded")


@pytest.mark.parametrize("end", ["kill -9", "hall stop"])
def test_the_next_start_resumes_a_detached_tree_and_does_nothing_twice(world, model, end):
    go = Event()
    script = play(
        lead=[
            calls(
                agent("quick", name="quick", run_in_background=True),
                agent("slow", name="slow", run_in_background=True),
                agent("pending", name="pending"),
            ),
            "all done",
        ],
        quick=["quick report"],
        slow=[Reply("slow report", until=go)],
        pending=[calls(bash("echo once >> marks"), bash("echo twice >> marks; sleep 900")), "pending report"],
        attached=[Reply("attached report", until=go)],
    )
    server = model(script, key="sk-not-for-the-disk")
    lead = spawn(world, "lead", env={"PASSWORD": "also-not-for-the-disk"})
    run = world.start("run", "attached")
    until(world, "quick", "completed")
    for task in ("slow", "attached"):
        heard(server, task)
    marks = world.root / "marks"
    eventually(lambda: marks.exists() and "twice" in marks.read_text())
    world.hall("send", "pending", "a letter")
    before = [each.id for each in agents(world)]

    if end == "hall stop":
        world.hall("stop")
    else:
        crash(hall_process(world))
    assert world.finish(run).returncode == 1
    go.set()
    start_daemon(world)

    assert until(world, lead, "completed").outcome.response == "all done"
    assert [each.id for each in agents(world)] == before
    assert marks.read_text() == "once\ntwice\n"
    assert len(asked(server, "quick")) == 1
    _, resumed = asked(server, "pending")
    assert ["outcome unknown" in result for result in resumed.results] == [False, True]
    assert resumed.user == ["pending", "a letter"]
    last = asked(server, "lead")[-1]
    assert last.results[2].startswith("pending report")
    assert ["".join(last.user).count(f"{name} report") for name in ("quick", "slow")] == [1, 1]

    assert (find(world, "attached").state, len(asked(server, "attached"))) == ("interrupted", 1)
    assert world.json("resume", find(world, "attached").id, "--attach")["response"] == "attached report"
    for file in world.root.rglob("*"):
        assert not file.is_file() or b"not-for-the-disk" not in file.read_bytes(), file


def test_a_tree_stays_interrupted_and_says_why_where_its_key_or_endpoint_is_missing(world, model):
    go = Event()
    server = model(play(work=[calls(bash("echo $PLACE"), until=go), echo]))
    lead = spawn(world, "work", env={"PLACE": "spawn"})
    heard(server, "work")
    crash(hall_process(world))
    go.set()

    started = world.hall("start", "--daemon", env={"OPENAI_API_KEY": None})
    assert f"({lead}) stays interrupted: no API key for openai: set OPENAI_API_KEY" in started.stderr
    document = world.json("wait", lead, code=1)
    assert (document["status"], "OPENAI_API_KEY" in document["error"]) == ("interrupted", True)
    assert "OPENAI_API_KEY" in world.hall("ps", "--all").stdout
    moved = {"OPENAI_BASE_URL": f"{server.url}/elsewhere"}
    for command in (["resume", lead], ["send", lead, "a lost letter"]):
        assert f"names {server.url}/elsewhere" in world.hall(*command, env=moved, code=3).stderr
    assert (find(world, lead).state, len(server.requests)) == ("interrupted", 1)

    assert world.json("resume", lead, "--attach", env={"PLACE": "resume"})["response"].strip() == "resume"


def test_commands_that_die_with_the_hall_have_an_unknown_outcome_and_have_not_failed(world):
    team = 16  # enough that some learn of the Hall's death and of their command's at once
    flags = rules(
        world,
        {"turn": 2, "say": "{{last}}"},
        {"task": "child", "call": {"bash": {"command": "exec sleep 900"}}},
        {"call": [{"agent": {"description": "sleep", "prompt": "child"}}] * team},
    )
    lead = spawn(world, "lead", *flags)
    eventually(lambda: sum(each.tool == "bash" for each in agents(world)) == team)
    crash(hall_process(world))
    assert world.hall("resume", lead, "--attach").stdout.count("outcome unknown") == team


def test_a_run_that_three_crashes_in_a_row_cut_off_is_given_up_and_its_slot_continues(world):
    flags = rules(world, {"last": "next", "say": "done"}, {"delay": 3600, "say": "late"})
    cursed, queued = (spawn(world, task, *flags, name="1general-purpose") for task in ("cursed", "next"))
    for _ in range(3):
        worker_of(world, cursed)
        crash(hall_process(world))
        start_daemon(world)
    outcome = find(world, cursed).outcome
    assert (outcome.status, outcome.error) == (
        "failed",
        "given up after 3 crashes in a row; see the Hall's log",
    )
    until(world, queued, "completed")


def test_a_journal_or_a_store_of_a_newer_format_is_refused_and_left_unchanged(world):
    flags = rules(world, {"say": "done"})
    hall = start_daemon(world)
    lead = until(world, spawn(world, "work", *flags), "completed")
    newer = "".join(json.dumps({**record, "v": 99}) + "\n" for record in world.journal(lead.session))
    journal = world.write(f".raider/sessions/{lead.session}.jsonl", newer)
    world.hall("send", lead.id, "more")
    assert "has journal format 99" in until(world, lead.id, "failed").outcome.error
    assert journal.read_text() == newer

    crash(hall)
    store = world.root / ".raider-hall" / "hall.db"
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 99")
    content = store.read_bytes()
    for command in (["start", "--daemon"], ["ps"]):
        assert "has store format 99" in world.hall(*command, code=1).stderr
    assert store.read_bytes() == content
    assert world.processes() == []


@not_on_macos("prlimit")
def test_while_spend_cannot_be_saved_a_budgeted_tree_waits_and_kill_and_stop_say_so(world):
    wait = "until [ -e gate ]; do sleep 0.05; done"
    flags = rules(world, {"turn": 1, "call": {"bash": {"command": wait}}}, {"say": "done"})
    hall = start_daemon(world)
    lead = spawn(world, "work", "-o", "budget_tokens=90000", *flags)
    waiter = world.start("wait", lead, "--stream-json")
    next(line for line in waiter.stdout if "tool.call" in line)

    hall.rlimit(resource.RLIMIT_FSIZE, (4096, hall.rlimit(resource.RLIMIT_FSIZE)[1]))
    world.write("gate", "")
    assert "the budget cannot be kept" in next(line for line in waiter.stdout if '"model.' in line)
    assert "a restart would not know" in world.hall("kill", lead, code=1).stderr
    assert "could not save its last state" in world.hall("stop").stderr


@not_on_macos("prlimit")
def test_a_store_that_cannot_be_written_refuses_new_work_and_loses_none(world):
    wait = "until [ -e gate ]; do sleep 0.05; done"
    flags = rules(world, {"turn": 1, "call": {"bash": {"command": wait}}}, {"say": "done"})
    hall = start_daemon(world)
    lead = spawn(world, "work", *flags)
    waiter = world.start("wait", lead, "--stream-json")
    next(line for line in waiter.stdout if "tool.call" in line)

    limits = hall.rlimit(resource.RLIMIT_FSIZE)
    hall.rlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # as on a full disk
    for task in ("refused", "refused too"):
        refusal = world.hall("spawn", "general-purpose", task, *flags, code=1)
        assert "no new work is accepted: cannot write the store" in refusal.stderr
    world.write("gate", "")
    assert json.loads(waiter.stdout.readlines()[-1])["response"] == "done"
    assert "cannot write the store" in world.hall("kill", lead, code=1).stderr
    assert "cannot write the store" in world.json("status")["problems"][0]

    hall.rlimit(resource.RLIMIT_FSIZE, limits)
    until(world, lead, "completed")
    until(world, spawn(world, "later", *flags), "completed")
    assert [each.description for each in agents(world) if each.spend.calls] == ["work", "later"]


def test_a_burst_that_a_dying_fork_server_never_started_continues_with_the_next(world, model):
    count = ForkLauncher.starts_at_once + 2

    def freeze_and_fan_out(request):
        fork_server.suspend()
        return calls(*(agent("child") for _ in range(count)))

    server = model(play(lead=[freeze_and_fan_out, "done"], child=["report"]))
    world.forks = False  # so that the Hall has only its own children
    (fork_server,) = start_daemon(world).children()
    lead = spawn(world, "lead", "-o", f"max_concurrent_agents={count}")
    eventually(lambda: len(agents(world)) == count + 1)
    fork_server.kill()
    until(world, lead, "completed")
    assert len(asked(server, "child")) == count
