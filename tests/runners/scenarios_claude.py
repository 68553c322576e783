import json
import time
from threading import Barrier, Event

import pytest

from tests.runners.claude import PROGRAM
from tests.runners.stage import KEY, flags, said
from tests.support.daemon import spawn, until
from tests.support.git import write_files
from tests.support.model import Reply
from tests.support.plays import define
from tests.support.world import eventually


@pytest.mark.parametrize(
    "sandbox", [(), ("--sandbox", "-o", "sandbox_network=true")], ids=["open", "sandbox"]
)
def test_claude_works_with_its_own_login_until_the_plan_is_used_up(world, stage, sandbox):
    limit = {"status": "rejected", "representative-claim": "five_hour", "reset": int(time.time()) + 7200}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    model = stage(work=[PROGRAM.shell("echo hi"), "Finished.", Reply(status=429, headers=headers)])
    world.env = {name: value for name, value in world.env.items() if not name.endswith(("_KEY", "_URL"))}
    login = {"accessToken": KEY, "expiresAt": 4e12, "scopes": ["user:inference"], "subscriptionType": "pro"}
    config = {"runners": {"claude": {"env": {"ANTHROPIC_BASE_URL": model.url}}}}
    files = {".claude/.credentials.json": {"claudeAiOauth": login}, ".raider/config.yml": config}
    write_files(world.home, {name: json.dumps(value) for name, value in files.items()})

    run = world.hall("run", "JOB-work", "--runner", "claude", "--budget", "1", *sandbox)
    assert run.stdout == "Finished.\n" and "cannot be enforced" in run.stderr
    assert world.json("run", "--continue", "More", *sandbox, code=1)["reason"] == "plan_limit"


def test_claude_sees_every_definition_and_runs_two_subagents_at_once(world, stage):
    for number in range(20):
        define(world, f"kind-{number:02}", description="word " * 40, runner="raider")
    both = Barrier(2, timeout=60)
    call = PROGRAM.hall("agent", description="A job", prompt="JOB-child", subagent_type="kind-19")
    model = stage(lead=[Reply(calls=[call, call]), "Finished."], child=[lambda _: f"Child {both.wait()}"])
    world.hall("run", "JOB-lead", *flags(PROGRAM))
    last = model.asked("lead")[-1]
    assert sorted(result[:7] for result in last.results) == ["Child 0", "Child 1"]
    assert "kind-19" in json.dumps(last.body["tools"])


def test_mail_does_not_end_claudes_wait_for_a_subagent(world, stage):
    define(world, "helper", runner="raider")
    go = Event()
    call = PROGRAM.hall("agent", description="A job", prompt="JOB-child", subagent_type="helper")
    model = stage(lead=[call, "Finished."], child=[Reply("CHILD-REPORT", until=go)])
    lead = spawn(world, "JOB-lead", *flags(PROGRAM))
    eventually(lambda: model.asked("child"), "the child's request")
    world.hall("send", lead, "A-LETTER")
    world.hall("ps")  # time for the letter to arrive
    go.set()
    until(world, lead, "completed")
    last = model.asked("lead")[-1]
    assert last.results[0].startswith("CHILD-REPORT") and said(last).count("A-LETTER") == 1


def test_claude_chooses_a_model_that_has_a_price_and_asks_before_it_reads(world, stage):
    world.write("secret.txt", "SECRET-TEXT")
    reads = [("Read", {"file_path": str(world.root / name)}) for name in ("secret.txt", "README.md")]
    search = "Grep", {"pattern": "TEXT", "output_mode": "content"}
    model = stage(work=[*reads, search, PROGRAM.shell("cat secret.txt"), "Finished."])
    limits = "--budget", "5", "-o", "permissions.deny=Read(secret.txt)"
    document = world.json("run", "JOB-work @secret.txt", "--runner", "claude", *limits)
    heard = said(model.asked("work")[-1])
    assert document["metrics"]["cost_usd"] > 0 and "A project" in heard and "SECRET-TEXT" not in heard
