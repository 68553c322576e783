"""Starts, follows and steers agents that outlive this command."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import anyio

from hall.client import run_request
from hall.client.added_rules import added_rules
from hall.client.agents import can_stop, find_agent, stored_name
from hall.client.client import open_client
from hall.client.follow import final_events
from hall.client.handle import RunHandle, open_handle
from hall.client.message import prepare_message
from hall.client.raised_limits import raised_limits, warn_of_day_cap
from hall.client.resuming import caller_to_resume, workflow_to_resume
from hall.client.waiting import note_waited
from hall.config.credentials import current_caller
from hall.config.flags import Flags
from hall.config.hall_file.reader import FILE
from hall.core.records import Agent
from hall.protocol.accounting import HallLimits
from hall.protocol.requests import Submit
from hall.surfaces.commands.attached import exit_code_for
from hall.surfaces.terminal.approvals import prompt_for_requests
from hall.surfaces.terminal.base import is_attended, write_stderr
from hall.surfaces.terminal.output import Mode, open_output
from hall.surfaces.terminal.report import warn, write, write_json
from hall.surfaces.terminal.signals import exit_by_signal
from hall.surfaces.terminal.trust import offer_trust
from hall.views.next_steps import root_flag
from hall.views.text import one_line


def spawn_mission(request: run_request.RunRequest, name: str, mode: Mode, *, attach: bool) -> int:
    async def spawn() -> int:
        async with open_client(request.root) as client:
            submit = run_request.prepare_spawn(request, name, await run_request.current_raiders(client), warn)
            submit.attended = (attach or mode == "stream") and is_attended()
            run = await RunHandle.start(client, submit)
            if mode == "human":
                write(run.agent_id)
            if (state := find_agent(request.root, run.agent_id).state) == "queued":
                write_stderr(one_line(f"queued: {_why_queued(submit, limits)}"))
            if attach or mode == "stream":
                return await _show(run, mode)
            if mode == "json":
                write_json(id=run.agent_id, state=state)
            return 0

    limits = run_request.check_hall_config(request.root, warn).limits
    offer_trust(request.root, request.flags)
    return anyio.run(spawn)


def watch(root: Path, reference: str, mode: Mode) -> int:
    """Follows a run from its start to its end. One that has ended shows its outcome."""

    async def show() -> int:
        async with open_client(root) as client:
            run, agent = RunHandle.find(client, reference)
            if agent.live:
                return await _show(run, mode)
        with open_output(mode, root=root) as output:
            for event in final_events(root, agent.id):
                output.event(event)
        note_waited(root, [agent.id])
        return exit_code_for(root, event)

    return anyio.run(show)


def resume(
    root: Path,
    agent: Agent,
    text: str | None,
    api_key: str | None,
    mode: Mode,
    *,
    piped: str = "",
    options: dict[str, str] | None = None,
    allow: list[str] | None = None,
    attach: bool = False,
) -> int:
    rules = added_rules(root, agent, allow, warn) if allow else ()
    if workflow_to_resume(root, agent):
        offer_trust(root, Flags())
    caller = caller_to_resume(root, agent, current_caller(api_key, root))
    message, role = (None, None) if text is None else prepare_message(root, agent, text, caller, warn, piped)
    warn_of_day_cap(root, run_request.check_hall_config(root, warn).limits.usd_per_day, warn)
    limits = raised_limits(root, agent, options or {}, warn)

    async def ask() -> int:
        async with open_handle(root, agent) as run:
            try:
                attended = attach and is_attended()
                await run.resume(caller, message, role, attended=attended, limits=limits, allow=rules)
            finally:
                await run.client.wait_for_idle_exit()
            if attach:
                return await _show(run, mode)
        follow = f"follow it with `hall wait {agent.id}{root_flag(root)}`"
        news = f"is resuming; {follow}"
        if agent.live:
            news = "is {state}; " + follow if message is None else "reads it before its next step"
        changed = ", ".join(f"{key}={'none' if n is None else f'{n:.12g}'}" for key, n in limits.items())
        _report(root, agent, f"now has {changed}, and {news}" if changed else news, mode == "json")
        return 0

    return anyio.run(ask)


def kill(root: Path, reference: str, *, as_json: bool) -> None:
    agent = find_agent(root, reference, can_stop)

    async def ask() -> None:
        async with open_handle(root, agent) as run:
            await run.stop()
            await run.client.wait_for_idle_exit()

    anyio.run(ask)
    _report(root, agent, "is {state}" if can_stop(agent) else "had already ended: {state}", as_json)


def _why_queued(submit: Submit, limits: HallLimits) -> str:
    if limits.missions or limits.agents:
        slot = f", and for the slot {submit.name}" * submit.slot
        return f"it waits for a place within the `limits` of {FILE}{slot}"
    if submit.slot:
        return f"the slot {submit.name} is busy, so this mission starts when those before it have ended"
    return "the Hall has no room for another worker yet; `hall status` says why"


def _report(root: Path, agent: Agent, text: str, as_json: bool) -> None:
    state = find_agent(root, agent.id).state
    if as_json:
        write_json(id=agent.id, state=state)
    else:
        write(f"{agent.name} ({agent.id}) " + text.replace("{state}", state))


@contextmanager
def _leaving_on_interrupt(root: Path, agent_id: str) -> Iterator[None]:
    """Ctrl-C cancels `hall run`, so the user has to learn that here it does not."""

    def leave(*_: object) -> None:
        text = f"{agent_id} keeps running; `hall kill {agent_id}{root_flag(root)}` stops it."
        try:
            os.write(
                2, os.fsencode(f"\n{one_line(text)}\n")
            )  # the signal may have come within a buffered write
        finally:
            exit_by_signal(signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)


async def _show(run: RunHandle, mode: Mode) -> int:
    root = run.client.root
    with (
        _leaving_on_interrupt(root, run.agent_id),
        open_output(mode, partial(stored_name, root), root) as output,
    ):
        async with prompt_for_requests(run.client, output, output.event) as show:
            async for event in run.events():
                show(event)
    note_waited(root, [run.agent_id])
    await run.client.wait_for_idle_exit()
    return exit_code_for(root, event)
