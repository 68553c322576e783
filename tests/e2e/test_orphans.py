from contextlib import suppress

import psutil
import pytest

from tests.support.daemon import (
    agents,
    echo,
    find,
    hall_process,
    is_alive,
    spawn,
    start_daemon,
    until,
    until_gone,
    worker_of,
)
from tests.support.plays import agent, bash, calls, play, rules
from tests.support.world import eventually

pytestmark = pytest.mark.usefixtures("unguarded")

PROMISED_SECONDS = 10
# All three ignore TERM. One has left its process group, and one its parent as well.
STUBBORN = "trap '' TERM; setsid sleep 901 & (setsid sleep 902 &); sleep 903"


@pytest.fixture
def team(model):
    model(play(lead=[calls(agent("child", name="child")), echo], child=[calls(bash(STUBBORN)), echo]))


def stubborn_commands(world):
    def started():
        with suppress(psutil.NoSuchProcess):
            found = [p for p in world.processes() if p.name() == "sleep" and is_alive(p)]
            return len(found) == 3 and found

    return eventually(started, "the three commands")


def test_a_daemon_ends_what_a_killed_worker_fork_server_or_run_had_started(world, team):
    world.forks = False  # so that the Hall has only its own children
    hall = start_daemon(world)
    lead = spawn(world, "lead")
    commands = stubborn_commands(world)
    worker_of(world, "child").kill()
    until_gone(*commands, seconds=PROMISED_SECONDS)
    assert "killed by SIGKILL" in until(world, lead, "completed").outcome.response

    lead = spawn(world, "lead")
    commands = stubborn_commands(world)
    (fork_server,), family = hall.children(), [*commands, *hall.children(recursive=True)]
    fork_server.kill()
    until_gone(*family, seconds=PROMISED_SECONDS)
    assert "outcome unknown" in until(world, lead, "completed").outcome.response

    run = world.start("run", "lead")
    commands = stubborn_commands(world)
    (fork_server,) = hall.children()
    family = [*commands, *fork_server.children(recursive=True)]
    run.kill()
    until_gone(*family, seconds=PROMISED_SECONDS)
    assert until(world, "lead", "interrupted").outcome.reason == "client_gone"
    assert find(world, "child").state == "interrupted"
    assert hall.children(recursive=True) == [fork_server]


def test_nothing_outlives_a_killed_hall_and_its_run_says_how_to_resume(world, team):
    run = world.start("run", "lead")
    hall = hall_process(world)
    family = [*stubborn_commands(world), *hall.children(recursive=True)]
    hall.kill()
    until_gone(*family, seconds=PROMISED_SECONDS)
    result = world.finish(run)
    assert result.returncode == 1
    assert f"hall resume {find(world, 'lead').id}" in result.stderr
    assert world.processes() == []


@pytest.mark.parametrize("command", [["start", "--daemon"], ["stop"]], ids=["start", "stop"])
def test_what_survives_the_death_of_all_its_supervisors_is_ended_by_the_next_command(world, command):
    run = world.start("run", "work", *rules(world, {"call": {"bash": {"command": STUBBORN}}}))
    hall = hall_process(world)
    commands = stubborn_commands(world)
    supervisors = [psutil.Process(run.pid), hall, *hall.children(), worker_of(world, "lead")]
    for step in (psutil.Process.suspend, psutil.Process.kill):
        for process in supervisors:
            step(process)
    until_gone(*supervisors)
    assert all(map(is_alive, commands))
    world.hall(*command)
    assert not any(map(is_alive, commands))


def test_process_and_descriptor_counts_are_back_after_a_hundred_cycles(world):
    leftovers = {"command": "setsid sleep 904 & sleep 905", "run_in_background": True}
    flags = rules(
        world,
        {"task": "child", "turn": 1, "call": {"bash": leftovers}},
        {"task": "child", "say": "done"},
        {"task": "once", "turn": 2, "say": "done"},
        {"turn": 101, "say": "done"},
        {"call": {"agent": {"description": "cycle", "prompt": "child"}}},
    )
    hall = start_daemon(world)

    def counts():
        return [(each.pid, each.num_fds()) for each in (hall, *hall.children(recursive=True))]

    until(world, spawn(world, "once", *flags), "completed")
    before = counts()
    world.hall("spawn", "general-purpose", "many", "--attach", *flags)
    assert [each.state for each in agents(world)] == ["completed"] * 103
    assert [pid for pid, _ in counts()] == [pid for pid, _ in before]
    eventually(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)), "descriptors")
    assert len(world.processes()) == 2
