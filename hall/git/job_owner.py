"""A git job's interface to the process that started it: messages, stop requests and cleanup."""

import signal

from msgspec import Raw, Struct

from hall.protocol.git_jobs import AnyJob, MergeResult
from hall.protocol.publishing import FetchJob, PublishJob
from raider_worker.protocol.errors import RaiderError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
POLL = 0.02

ProcessJob = AnyJob | PublishJob | FetchJob


class JobRequest(Struct, frozen=True):
    """The one JSON line that the Hall sends to a job process. Each line back is a JobReply."""

    job: ProcessJob
    environment: list[tuple[bytes, bytes]]
    umask: int
    mark: str


class JobReply(Struct, frozen=True):
    result: Raw = Raw(b"null")
    error: str = ""
    announced: MergeResult | None = None  # valid once the target moves; a final reply follows


class JobOwner:
    """The default, for a job that runs in the caller's process and is never stopped."""

    mark = ""  # for the environment of the user's commands

    @property
    def is_hall(self) -> bool:
        """Only a Hall is there afterwards to remove spares and empty the trash."""
        return bool(self.mark)

    def should_stop(self) -> bool:
        return False

    def end_orphans(self) -> None:
        """Ends the processes that a command started outside its process group."""

    def announce(self, result: MergeResult) -> None:
        """Reports the result before the target moves, in case the job dies afterwards."""

    def raise_if_stopped(self) -> None:
        if self.should_stop():
            raise RaiderError("the git job was stopped before it finished")
