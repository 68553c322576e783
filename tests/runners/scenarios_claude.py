import json
import time
from threading import Barrier

import pytest

from tests.runners.claude import PROGRAM
from tests.runners.stage import KEY, flags
from tests.support.git import write_files
from tests.support.model import Reply
from tests.support.plays import define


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
    assert "limit" in world.json("run", "--continue", "More", code=1)["error"]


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
