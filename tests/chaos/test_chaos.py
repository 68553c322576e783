import subprocess
import sys
from collections import Counter
from math import inf
from pathlib import Path
from random import Random

import pytest

from tests.chaos.builders import Builders
from tests.chaos.night import cap_faults, failure_faults
from tests.chaos.team import Member
from tests.chaos.verdict import faults
from tests.chaos.workflow import repeated_steps
from tests.support.git import commit_files, git, make_repository
from tests.support.model.exchange import Part, Request
from tests.support.outage import probe_faults


def test_a_few_rounds_of_chaos_pass(world):
    command = [sys.executable, "-m", "tests.chaos", "--seed", "1", "--first", "2", "--rounds", "2"]
    command += ["--fork", "--jobs", "2"]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=world.env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "2 rounds passed" in result.stdout


def request(name, *heard):
    parts = [Part("user", f"TASK {name}"), Part("call", "bash", "1", {}), Part("result", "", "1")]
    return Request("chat", {}, {}, "", [], [*parts, *(Part("user", text) for text in heard)])


def judge(*requests, notes=(), runs=1, started=("kid",)):
    team = Member("lead", children=[Member("kid")])
    document = {"status": "completed", "response": "REPORT lead 1;"}
    document["agents"] = [{"name": name} for name in ("lead", *started)]
    return faults(team, [request("kid"), *requests], document, notes, Counter(lead=1, kid=runs))


REPORT = "REPORT kid 1;"


def test_the_verdict_accepts_a_valid_round():
    assert judge(request("lead", REPORT)) == []


@pytest.mark.parametrize(
    ("requests", "circumstances", "fault"),
    [
        ([request("lead", REPORT, REPORT)], {}, "2 times"),
        ([request("lead")], {}, "never read 'REPORT kid"),
        ([request("lead", "other"), request("lead", REPORT)], {}, "rewrote"),
        ([request("lead", REPORT)], {"notes": ["NOTE user0;"]}, "never read 'NOTE"),
        ([request("lead", REPORT)], {"runs": 2}, "ran 2 times"),
        ([request("lead", REPORT)], {"started": ["kid", "kid"]}, "other agents"),
        ([], {}, "never ran"),
    ],
)
def test_the_verdict_finds_what_is_lost_or_done_twice(requests, circumstances, fault):
    assert fault in "\n".join(judge(*requests, **circumstances))


def test_the_verdict_finds_a_damaged_checkout_or_history(world):
    root = make_repository(world.root, {"mine": "", "other": ""})
    world.write("mine", "not committed")
    game = Builders(world, Random(1), "r")
    files = {f"r/{number}": "" for number in game.blockers}
    commit_files(root, {**files, "r.index": "".join(f"{number}\n" for number in game.blockers)})
    assert (game.repository_faults(root), game.damage(world)) == ([], "")

    git(root, "rm", "-q", "other")
    commit_files(root, {})
    swapped = git(root, "commit-tree", "-p", "HEAD^", "-p", "HEAD", "-m", "Merge", "HEAD^{tree}")
    git(root, "update-ref", "HEAD", swapped)
    game.edit(world)
    for name, text in {"r.index": "", "mine": "not committed", ".git/index.lock": ""}.items():
        world.write(name, text)
    assert "missing or empty" in game.damage(world)
    found = "\n".join(game.repository_faults(root))
    for fault in ("no agent made", "first parents", "changes in the checkout", "user's file", "index.lock"):
        assert fault in found


def test_the_verdict_finds_a_passed_cap_a_failure_for_a_wait_and_too_many_probes():
    lost, again, other = request("lead"), request("lead"), request("kid")
    assert not cap_faults([lost, again, other], raised_at=inf, allowed=2)
    assert not cap_faults([lost, again, other], raised_at=other.at, allowed=1)
    assert cap_faults([lost, again, other], raised_at=inf, allowed=1)

    ended = {"type": "agent.finished", "agent_id": "lead", "error": "Overloaded"}
    assert not failure_faults([ended | {"reason": "crash"}], {"lead"})
    assert failure_faults([ended | {"reason": "engine_error"}], {"lead"})

    probes = [(second, second + 0.1) for second in range(4)]
    assert not probe_faults(probes, interval=1)
    assert "4 probes came in 3.00 s" in probe_faults(probes, interval=2)[0]
    assert "at once" in probe_faults([*probes, (3.05, 4)], interval=1)[0]


def test_the_verdict_finds_a_step_that_runs_again_after_it_has_finished():
    assert repeated_steps(["ran a", "ran a", "saw a", "saw a", "ran b", "saw b", "ran b"]) == ["b"]
