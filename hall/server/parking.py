"""What the Hall keeps for a parked agent: one that waits without a process.

The core still counts it as having one, with all its waits, so a parked agent changes no rule. Its `Worker` is
replaced by one that is launched only when a reply or a stop comes. Replies are kept until the new process
makes the same requests again. None of this is stored: after a crash, the agent recovers like any other.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field

import anyio

from hall.core import events
from hall.server.worker import LocalReply, PendingReply, Worker
from raider_worker.protocol import messages as wire


@dataclass(eq=False)
class ParkedWorker(Worker):
    state: bytes = b""  # for its next process
    has_left: anyio.Event = field(default_factory=anyio.Event)  # its last process
    is_needed: anyio.Event = field(default_factory=anyio.Event)
    journal: ExitStack = field(default_factory=ExitStack)  # held open and locked, as its process did
    kept: dict[str, LocalReply] = field(default_factory=dict)  # by key, until they are requested again

    @classmethod
    def replacing(cls, worker: Worker, state: bytes) -> "ParkedWorker":
        parked = cls(worker.manager, worker.agent, worker.config, worktree=worker.worktree, state=state)
        parked.assignment, parked.asked = worker.assignment, worker.asked
        for key in worker.requests:
            parked.requests[key] = parked.kept[key] = LocalReply()
        return parked

    def rejoin(self, request: PendingReply, message: wire.WorkerMessage) -> bool:
        """Returns whether the last process had made this request, which the core must not see again."""
        match message:
            case wire.FetchMail():
                key = events.INBOX
            case wire.AskUser(request=new):
                key = events.USER_REPLY
                if not self.asked or (self.asked.call, self.asked.id) != (new.call, new.id):
                    self.kept.pop(key, None)  # an approval is only for the call that the user saw
            case wire.CallHallTool():
                key = message.key
            case _:
                return False
        if (kept := self.kept.pop(key, None)) is None:
            return False
        if kept.done():
            request.reply(kept.result())
        else:
            self.requests[key] = request
        return True


def only_waits(worker: Worker, waits: int) -> bool:
    """False if a reply or a stop is already on its way to the worker."""
    is_ending = worker.stopping.is_set() or worker.agent.ending is not None
    return len(worker.requests) == waits and not (is_ending or worker.open_calls)
