"""The interface of a runner, which does an agent's work in its worker, and the runners by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from raider_worker.protocol.messages import Assignment, Stop
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.runners import WORKFLOW_RUNNER
from raider_worker.runners.raider.conversation_run import ConversationRun
from raider_worker.runners.raider.run import Run
from raider_worker.system.fast_imports import gc_paused
from raider_worker.system.lazy_packages import defer
from raider_worker.transport.link import Link


class Runner(Protocol):
    async def execute(self) -> Outcome:
        """Runs the agent to its end. A failure is returned as an outcome, not raised."""

    def handle_stop(self, stop: Stop) -> None:
        """Ends the run, or the one turn that `stop` names. It may be called before `execute`."""


def _raider(root: Path, assignment: Assignment, link: Link, before_command: Callable[[], None]) -> Runner:
    return (ConversationRun if assignment.is_conversation else Run)(root, assignment, link, before_command)


def _workflow(root: Path, assignment: Assignment, link: Link, before_command: Callable[[], None]) -> Runner:
    from raider_worker.runners.workflow.run import WorkflowRun  # other workers never load it

    return WorkflowRun(root, assignment, link, before_command)


def _outside(root: Path, assignment: Assignment, link: Link, before_command: Callable[[], None]) -> Runner:
    with gc_paused():
        for package in ("acp", "mcp", "mcp.server"):  # whole, they take more than twice as long
            defer(package)
        from raider_worker.runners.acp.run import AcpConversation, AcpRun  # other workers never load it

    return (AcpConversation if assignment.is_conversation else AcpRun)(root, assignment, link, before_command)


# A runner must call `before_command` before it starts a process, so that its worker supervises it.
RUNNERS: dict[str, Callable[[Path, Assignment, Link, Callable[[], None]], Runner]] = {
    "raider": _raider,
    WORKFLOW_RUNNER: _workflow,
}


def create_runner(
    root: Path, assignment: Assignment, link: Link, before_command: Callable[[], None]
) -> Runner:
    name, runners = assignment.role.runner, RUNNERS | dict.fromkeys(assignment.settings.runners, _outside)
    if name not in runners:
        return _UnknownRunner(name, ", ".join(runners))
    return runners[name](root, assignment, link, before_command)


class _UnknownRunner:
    """Fails with an outcome, because a worker that raises is reported only as a crash."""

    def __init__(self, name: str, known: str) -> None:
        self._error = f"unknown runner {name!r}; known runners: {known}"

    async def execute(self) -> Outcome:
        return Outcome("failed", "error", self._error)

    def handle_stop(self, stop: Stop) -> None:
        pass
