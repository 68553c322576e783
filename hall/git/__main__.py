"""Runs one git job: `python -m hall.git`. Standard input is a socket to the Hall.

If the Hall closes it or dies, the job stops as soon as the repository is consistent.
"""

import gc
import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from hall.git.command import to_utf8
from hall.git.fast_forward import recover, recover_all
from hall.git.job_owner import STOP_SIGNALS, JobOwner, JobReply, JobRequest
from hall.git.repository import Repository, Workspace
from hall.protocol import git_jobs
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.fast_imports import ALLOCATIONS_PER_COLLECTION
from raider_worker.system.processes import adopt_orphans, end_descendants, replace_environment


class HallOwner(JobOwner):
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        self.socket.set_inheritable(True)  # if this process is killed, the Hall waits until git closes it
        self._is_signalled = False

    def wait_for_job(self) -> JobRequest | None:
        """Until a job arrives a signal ends the process, so that it cannot stop a later job."""
        for name in ("opening", "closing", "merging"):
            if not self.should_stop():  # nothing has arrived yet
                import_module(f"hall.git.jobs.{name}")
        line = self.socket.makefile("rb").readline()
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        return msgspec.json.decode(line, type=JobRequest) if line.endswith(b"\n") else None

    def should_stop(self) -> bool:
        return self._is_signalled or bool(select.select([self.socket], [], [], 0)[0])

    def end_orphans(self) -> None:
        end_descendants()

    def announce(self, result: git_jobs.MergeResult) -> None:
        self.send(JobReply(announced=result))

    def send(self, reply: JobReply) -> None:
        with suppress(ConnectionError):
            self.socket.sendall(msgspec.json.encode(reply) + b"\n")

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True


def run_job(repository: Repository, job: git_jobs.AnyJob) -> msgspec.Struct:
    if isinstance(job, git_jobs.RecoveryJob):
        return recover_all(repository, job)
    recover(repository, job.name)
    match job:  # a process that had no time to wait imports only what it needs
        case git_jobs.GoalJob():
            return _check_goal(repository, job)
        case git_jobs.OpenJob():
            from hall.git.jobs.opening import open_worktree

            return open_worktree(repository, job)
        case git_jobs.CloseJob():
            from hall.git.jobs.closing import close_worktree

            return close_worktree(repository, job)
        case git_jobs.UpdateJob():
            from hall.git.updating import update_worktree

            return update_worktree(repository, job)
        case git_jobs.MergeJob():
            from hall.git.jobs.merging import merge_branches

            return merge_branches(repository, job)
        case git_jobs.CheckJob():
            from hall.git.jobs.checking import check_branch

            return check_branch(repository, job)
        case git_jobs.TargetCheckJob():
            from hall.git.jobs.merging import check_target

            return check_target(repository, job)
        case git_jobs.RevertJob():
            from hall.git.commits.reverting import revert_commit

            return revert_commit(repository, job)


def _check_goal(workspace: Workspace, job: git_jobs.GoalJob) -> git_jobs.GoalResult:
    from hall.git.jobs.goals import check_goal

    return check_goal(workspace, job)


def main(run: Callable[[Repository, Any], msgspec.Struct] = run_job) -> None:
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    hall = HallOwner()
    adopt_orphans()
    if not (job_request := hall.wait_for_job()):
        return
    hall.mark = job_request.mark
    replace_environment(job_request.environment)
    os.umask(job_request.umask)
    try:
        result: msgspec.Struct
        if isinstance(job := job_request.job, git_jobs.GoalJob) and job.in_place:
            result = _check_goal(Workspace(Path.cwd(), hall), job)
        else:
            result = run(Repository(Path.cwd(), hall), job)
        reply = JobReply(msgspec.Raw(msgspec.json.encode(result)))
    except (RaiderError, OSError) as error:
        reply = JobReply(error=to_utf8(error))
    finally:
        end_descendants()
    hall.send(reply)
    os._exit(0)  # the Hall waits for this process, which has nothing left to flush or free


if __name__ == "__main__":
    main()
