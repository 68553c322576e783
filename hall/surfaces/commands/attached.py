"""A run that lasts as long as this command: `hall run` and `raider-worker`."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from hall.client.agents import stored_name
from hall.client.client import Client, open_client
from hall.client.handle import RunHandle
from hall.core import reports
from hall.protocol.accounting import Spend
from hall.protocol.requests import Submit
from hall.surfaces.terminal.approvals import Show, prompt_for_requests
from hall.surfaces.terminal.base import Output, is_attended, write_stderr
from hall.surfaces.terminal.output import Mode, open_output
from hall.surfaces.terminal.signals import Signalled, Signals
from hall.views.next_steps import RESUME, steps_after
from hall.views.text import printable
from raider_worker.protocol import stream
from raider_worker.protocol.errors import RaiderError, SessionInUseError
from raider_worker.protocol.outcome import Outcome, interrupted_by
from raider_worker.protocol.stream import JsonObject
from raider_worker.system.concurrency import background

Stop = Callable[[Outcome], Coroutine[Any, Any, None]]
Stoppable = Callable[[Stop], AbstractContextManager[None]]
Driver = Callable[[Client, Submit, Show, Stoppable], Awaitable[None]]


def run_attached(
    root: Path, mode: Mode, signals: Signals, prepare: Callable[[], Submit], drive: Driver
) -> int:
    """Returns the exit code. After a signal, prints the outcome and then dies of that signal."""
    began = time.time()
    with open_output(mode, partial(stored_name, root), root) as output:
        printer = _RunOutput(output)
        try:
            anyio.run(_drive, root, prepare(), printer, signals, drive)
        except Signalled:
            pass
        except RaiderError as error:
            if error.exit_code != 1 or printer.document:
                raise
            _show_end(printer.show, Outcome("failed", "refused", str(error)), began)
        if printer.document is None:
            assert signals.received is not None
            _show_end(printer.show, interrupted_by(signals.received), began)
    assert printer.document is not None
    code = exit_code_for(root, printer.document)
    if printer.write_error is not None and signals.received is None:
        raise printer.write_error
    signals.release()
    return code


class _RunOutput:
    """Holds back write errors: they fail this command, but must not stop the run."""

    def __init__(self, output: Output) -> None:
        self.document: JsonObject | None = None
        self.write_error: RaiderError | None = None
        self.output = output

    def show(self, event: JsonObject) -> None:
        if stream.is_a(event, stream.RunFinished):
            self.document = event
        try:
            self.output.event(event)
        except RaiderError as error:
            self.write_error = error


def exit_code_for(root: Path, document: JsonObject) -> int:
    """Returns the run's exit code, and prints how to resume a run that can get further."""
    end = stream.parse(document)
    assert isinstance(end, stream.RunFinished)
    if (end.status != "completed" or end.denied) and end.session:
        is_stored = stored_name(root, end.agent_id) is not None
        # Without `--attach`, the user at this terminal would no longer be asked for approvals.
        if command := steps_after(end, root, is_stored=is_stored, attach=is_attended()).get(RESUME):
            write_stderr(f"resume with: {printable(command)}")
    if end.reason == "session_in_use":
        return SessionInUseError.exit_code
    return 0 if end.status == "completed" else 1


async def run_in_hall(client: Client, submit: Submit, show: Show, stoppable: Stoppable) -> None:
    run: RunHandle | None = None
    submitting = anyio.CancelScope()

    async def stop(outcome: Outcome) -> None:
        if run is None:  # if the Hall did accept it, the run ends as if this client had died
            submitting.cancel()
        else:
            await run.stop_if_running(outcome)

    with stoppable(stop):
        with submitting:
            run = await RunHandle.start(client, submit)
        if run is not None:
            async for event in run.events():
                show(event)


async def _drive(root: Path, submit: Submit, printer: _RunOutput, signals: Signals, drive: Driver) -> None:
    submit, began = msgspec.structs.replace(submit, attended=is_attended()), time.time()
    async with open_client(root) as client:
        try:
            async with (
                prompt_for_requests(client, printer.output, printer.show) as show,
                background() as tasks,
            ):
                await drive(client, submit, show, lambda stop: _stoppable(signals, tasks, stop))
        finally:
            await client.wait_for_idle_exit()
    if submit.caller.notify:
        from hall.surfaces.commands.report import warn_of_failed_notifications

        warn_of_failed_notifications(root, began)


@contextmanager
def _stoppable(signals: Signals, tasks: TaskGroup, stop: Stop) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def begin(outcome: Outcome) -> None:
        with suppress(RuntimeError):  # the run has just ended
            tasks.start_soon(stop, outcome)

    with signals.stopping(lambda outcome: loop.call_soon_threadsafe(begin, outcome)):
        yield


def _show_end(show: Show, outcome: Outcome, began: float) -> None:
    """Shows the final events of a run that never started."""
    now = time.time()
    end = stream.RunFinished(
        **msgspec.to_builtins(outcome),
        elapsed=round(now - began, 3),
        session=None,
        metrics=reports.metrics(Spend(), runs=0, seconds=0),
        agents=[],
        tasks=[],
        denied=[],
        goal=None,
        target_check=None,
        concerns=[],
    )
    for event in (stream.RunState(outcome.status), end):
        show(stream.stamp(event, None, now))
