"""Runs each git job in its own process, which finishes its current step if the Hall dies."""

import logging
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar, cast

import anyio
import msgspec

from hall.children.supervised import SupervisedChild
from hall.children.survivors import Supervisors
from hall.config.credentials import Credentials, current_caller
from hall.git.fast_forward import interrupted_moves
from hall.git.job_owner import JobReply, JobRequest, ProcessJob
from hall.protocol.git_jobs import MergeResult, RecoveryJob, RecoveryResult
from hall.protocol.publishing import RemoteJob
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.concurrency import background
from raider_worker.system.processes import OWNER_VARIABLE, Child

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_BLOCK = 65536
_MAX_ERROR_CHARS = 600
_MODULE = "hall.git"
_IDLE_SECONDS = 60


class _DiedError(RaiderError):
    announced: MergeResult | None = None


class GitJobRunner:
    def __init__(self, root: Path, supervisors: Supervisors) -> None:
        self._root = root
        self._supervisors = supervisors
        self._waiting: SupervisedChild | None = None
        self._job_started = anyio.Event()

    async def keep_process_waiting(self) -> None:
        """Starts the next job's process ahead of time, since that takes longer than many a job."""
        try:
            while True:
                with anyio.move_on_after(_IDLE_SECONDS) as idle:
                    await self._job_started.wait()
                if idle.cancelled_caught:
                    await self._end_waiting()
                    continue
                self._job_started = anyio.Event()
                with suppress(RaiderError):  # the next job reports it
                    self._waiting = self._waiting or await self._start(_MODULE)
        finally:
            await self._end_waiting()

    async def run(
        self, job: ProcessJob, kind: type[Result], credentials: Credentials, abort: anyio.Event | None = None
    ) -> Result:
        """Raises RaiderError. Cancellation acts as `abort` does, and waits for the process too.

        A job that is aborted too late to be undone returns its result as usual.
        """
        try:
            return await self._run(job, kind, credentials, abort)
        except _DiedError as death:
            if not (result := death.announced) and not interrupted_moves(self._root):
                raise
            recovered = await self._recover(credentials, job.target, result.head if result else "")
            if recovered.merged and result:
                return cast(Result, result)
            raise RaiderError("\n".join([str(death), *recovered.notes])) from None

    async def recover(self) -> None:
        """Completes or rolls back the checkout updates that a dead Hall left unfinished."""
        if interrupted_moves(self._root):
            variables = self._supervisors.environment.items()
            environment = [(os.fsencode(name), os.fsencode(value)) for name, value in variables]
            await self._recover(Credentials({}, {}, environment, current_caller().umask))

    async def _recover(
        self, credentials: Credentials, target: str | None = None, commit: str = ""
    ) -> RecoveryResult:
        job = RecoveryJob(name="", target=target, commit=commit)
        try:
            recovered = await self._run(job, RecoveryResult, credentials)
        except RaiderError as error:
            recovered = RecoveryResult([f"A checkout may be half updated; `hall merge` repairs it: {error}"])
        for note in recovered.notes:
            log.warning("%s", note)
        return recovered

    async def _run(
        self, job: ProcessJob, kind: type[Result], credentials: Credentials, abort: anyio.Event | None = None
    ) -> Result:
        request = JobRequest(job, credentials.environment, credentials.umask, self._supervisors.mark)
        lines: list[bytearray] = []
        with closing(await self._process_for(job)) as child:
            child.send(msgspec.json.encode(request))
            try:
                async with background(lambda: _hang_up_on(abort or anyio.Event(), child)):
                    await child.receive_all(lines.append)
            finally:
                child.hang_up()
                with anyio.CancelScope(shield=True):
                    await child.receive_all(lines.append)  # until the job and its git have both exited
                    status = await child.end(None)
            replies = [msgspec.json.decode(line, type=JobReply) for line in lines]
            if not replies or replies[-1].announced:
                death = _DiedError(_describe_exit(child.process, status))
                death.announced = replies[-1].announced if replies else None
                raise death
        reply = replies[-1]
        if reply.error:
            raise RaiderError(reply.error)
        return msgspec.json.decode(reply.result, type=kind)

    async def _process_for(self, job: ProcessJob) -> SupervisedChild:
        if isinstance(job, RemoteJob):
            return await self._start("hall.publishing")
        if self._waiting and self._waiting.process.has_ended:
            await self._end_waiting()
        child, self._waiting = self._waiting, None
        child = child or await self._start(_MODULE)
        self._job_started.set()
        return child

    async def _end_waiting(self) -> None:
        child, self._waiting = self._waiting, None
        if child:
            with closing(child), anyio.CancelScope(shield=True):
                child.process.kill()  # it holds nothing, and may still be importing
                await child.process.wait()

    async def _start(self, module: str) -> SupervisedChild:
        environment = self._supervisors.environment
        del environment[OWNER_VARIABLE]  # a new Hall must let it finish its step
        try:
            async with self._supervisors.starting:
                return SupervisedChild(
                    self._supervisors, module, directory=self._root, environment=environment, stdout=None
                )
        except OSError as error:
            raise RaiderError(f"cannot start a process for a git job: {error}") from None


async def _hang_up_on(abort: anyio.Event, child: SupervisedChild) -> None:
    await abort.wait()
    child.hang_up()


def _describe_exit(process: Child, status: int) -> str:
    details = ""
    with suppress(BlockingIOError):
        details = os.read(process.output, _BLOCK).decode(errors="replace").strip()[-_MAX_ERROR_CHARS:]
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
    return f"the process that worked on the repository {ending}" + (f": {details}" if details else "")
