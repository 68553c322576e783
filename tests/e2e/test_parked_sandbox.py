"""A sandboxed agent has the same sandbox after it was parked."""

from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import pytest

from tests.e2e.test_parking import held, parked
from tests.support.daemon import spawn, start_daemon, until
from tests.support.plays import agent, bash, calls, play
from tests.support.programs import need_bwrap


@pytest.fixture
def tmp_path():
    """Below /tmp, the workspace's mount point would count as a file that keeps the agent's process."""
    with TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


def test_its_own_repository_stays_writable_and_the_home_folder_does_not(world, model):
    world.env["PATH"] += f":{need_bwrap()}"
    world.write(".raider-hall.yml", "park_after: 0\n")
    release, writes = Event(), bash("echo > sub/.git/later; echo > ~/escaped")
    lead = [calls(bash("mkdir -p sub/.git")), calls(agent("child")), calls(writes), "done"]
    model(play(lead=lead, child=[held(release)]))
    start_daemon(world)
    lead = spawn(world, "lead", "--sandbox")

    parked(world, lead)
    release.set()

    until(world, lead, "completed")
    assert (world.root / "sub/.git/later").exists() and not (world.home / "escaped").exists()
