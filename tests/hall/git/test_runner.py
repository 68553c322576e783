import os
import shlex
import shutil
import subprocess
import sys

import anyio
import psutil
import pytest

from hall.children.survivors import Supervisors
from hall.config.credentials import Credentials
from hall.git.runner import GitJobRunner
from hall.protocol.git_jobs import Commands, MergeJob, MergeResult, OpenJob, OpenResult
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.concurrency import background
from raider_worker.system.processes import end_marked
from tests.support.git import git, write_files
from tests.support.world import eventually

OWNER = """
import os, sys, anyio, pathlib
from hall.children.survivors import Supervisors
from hall.protocol.git_jobs import Commands, MergeJob, MergeResult
from hall.git.runner import GitJobRunner
from hall.config.credentials import Credentials
job = MergeJob(name="a", target="main", commands=Commands(check=sys.argv[2]))
access = Credentials({}, {}, list(os.environb.items()), 0o022)
anyio.run(GitJobRunner(pathlib.Path.cwd(), Supervisors(sys.argv[1])).run, job, MergeResult, access)
"""
LINGERING = "setsid sleep 600 & echo $! > ~/pid.new; mv ~/pid.new ~/pid; trap 'exit 0' TERM; wait"


def run(root, job, kind, abort=None):
    access = Credentials({}, {}, list(os.environb.items()), 0o077)
    return GitJobRunner(root, Supervisors(f"{root};")).run(job, kind, access, abort)


def announced(root):
    eventually((file := root.parent / "home/pid").exists)
    process = psutil.Process(int(file.read_text()))
    file.unlink()
    return process


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def start_owner(root):
    owners = []

    def start(check):
        owners.append(subprocess.Popen([sys.executable, "-P", "-c", OWNER, f"{root};", check], cwd=root))
        return owners[-1]

    yield start
    for owner in owners:
        owner.kill()
        owner.wait()


@pytest.mark.anyio
async def test_an_abort_ends_the_check_and_moves_nothing(jobs, root):
    folder = root / (await run(root, OpenJob(name="a"), OpenResult)).worktree.path
    assert (folder / "one.txt").stat().st_mode & 0o777 == 0o600
    (folder / "a").touch()
    jobs.close()
    before, abort = jobs.leftovers(), anyio.Event()

    async def merge():
        with pytest.raises(RaiderError, match="was stopped"):
            await run(
                root,
                MergeJob(name="a", target="main", commands=Commands(check=LINGERING)),
                MergeResult,
                abort,
            )

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(merge)
        daemon = await anyio.to_thread.run_sync(announced, root)
        jobs.open("b")
        assert jobs.close("b").removed  # the check holds up no other job
        abort.set()
    assert is_gone(daemon)
    assert (jobs.leftovers(), (root / "a").exists()) == (before, False)


@pytest.mark.parametrize("job_too", [False, True])
def test_an_owner_killed_during_the_check(jobs, root, start_owner, job_too):
    jobs.open(files={"a": ""})
    owner = start_owner(LINGERING)
    daemon = announced(root)
    [job] = psutil.Process(owner.pid).children()
    if job_too:
        job.suspend()
    owner.kill()
    if job_too:
        job.kill()
        end_marked(f"{root};")
    eventually(lambda: is_gone(job) and is_gone(daemon))
    assert not (root / "a").exists()
    assert any(root.glob(".raider-hall/merges/*")) == job_too
    assert jobs.merge("other").status == "merged"
    assert not any(root.glob(".raider-hall/merges/*"))
    assert jobs.merge().status == "merged"
    assert jobs.leftovers() == []


def test_an_owner_killed_during_the_fast_forward(jobs, root, start_owner):
    os.mkfifo(gate := root.parent / "home/gate")
    hold = "echo $$ > ~/pid.new; mv ~/pid.new ~/pid; read _ < ~/gate"
    git(root, "config", "filter.slow.smudge", f"if [ . -ef {shlex.quote(str(root))} ]; then {hold}; fi; cat")
    jobs.open(files={".gitattributes": "b filter=slow\n", "a": "a", "b": "b", "c": "c"})
    owner = start_owner("true")
    merging = announced(root).parent()
    [job] = psutil.Process(owner.pid).children()
    assert not (root / "a").exists()
    owner.kill()
    for process in (job, merging):
        process.terminate()
    end_marked(f"{root};")
    gate.write_text("\n")
    again = jobs.merge()  # waits for the other
    assert (again.status, again.commits) == ("merged", [])
    assert ((root / "c").read_text(), git(root, "status", "--porcelain")) == ("c", "")
    assert jobs.leftovers() == []
    eventually(lambda: is_gone(job))


@pytest.mark.anyio
@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_job_killed_as_the_target_moves_is_recovered_at_once(jobs, root, monkeypatch, moment):
    jobs.open(files={"a": "", "one.txt": "new"})
    real, kill = shlex.quote(shutil.which("git")), "kill -9 $PPID"
    steps = f'{real} "$@"; {kill}' if moment == "after" else kill
    script = f'#!/bin/sh\ncase "$*" in *update-ref*--stdin) {steps};; *) exec {real} "$@";; esac\n'
    write_files(root.parent, {"bin/git": script})
    (root.parent / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root.parent}/bin:{os.environ['PATH']}")
    if moment == "after":
        merged = await run(root, MergeJob(name="a", target="main"), MergeResult)
        assert (merged.status, merged.head) == ("merged", git(root, "rev-parse", "main"))
        assert [merged.before, merged.after] == git(root, "rev-parse", "main^", "main").split()
    else:
        with pytest.raises(RaiderError, match=r"killed by signal 9\n.* It is rolled back"):
            await run(root, MergeJob(name="a", target="main"), MergeResult)
    assert (root / "a").exists() == (moment == "after")
    assert (git(root, "status", "--porcelain"), (root / ".git/index.lock").exists()) == ("", False)


@pytest.mark.anyio
async def test_a_job_takes_the_waiting_process_unless_it_has_died(jobs, root):
    runner = GitJobRunner(root, supervisors := Supervisors(f"{root};"))
    access = Credentials({}, {}, list(os.environb.items()), 0o022)

    async def open_and_find_waiting(name):
        assert (await runner.run(OpenJob(name=name), OpenResult, access)).created
        (pid,) = supervisors.pids
        return psutil.Process(pid)

    async with background(runner.keep_process_waiting):
        first = await open_and_find_waiting("a")
        first.terminate()
        eventually(lambda: is_gone(first))
        second = await open_and_find_waiting("b")
        third = await open_and_find_waiting("c")
        assert not second.is_running() and third.is_running()
    assert not third.is_running() and not supervisors.pids
