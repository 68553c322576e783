"""`hall start`, `stop` and `status`."""

import os
import signal
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
from msgspec.structs import asdict

from hall.children.survivors import clear_survivors
from hall.client.client import open_client
from hall.config.credentials import current_caller
from hall.config.hall_file.entries import JOB_SLOT
from hall.config.hall_file.reader import filter_trusted, read_hall_config
from hall.core.agent_states import LIVE
from hall.core.records import Agent
from hall.protocol.requests import Status
from hall.protocol.watches import WATCHES, Watch, watch_id
from hall.server.main import serve, stop_signals
from hall.store.reader import Reader, read_store
from hall.surfaces.commands.concerns import show_concerns, show_waiting_deliveries, workspace_concerns
from hall.surfaces.commands.ps import list_agents
from hall.surfaces.commands.report import notification_needs, total_of, wait_needs
from hall.surfaces.commands.setup.service_checks import service_problems
from hall.surfaces.commands.setup.workspace_checks import workspace_catalogue
from hall.surfaces.terminal.base import write_stderr
from hall.surfaces.terminal.report import warn, write, write_json, write_table
from hall.views.notices import UNCOUNTED
from hall.views.report import describe_total
from hall.views.text import counted, format_cost, one_line
from hall.workspace.lock import hall_info_path, is_locked, lock_holder
from hall.workspace.log import log_path
from raider_worker.protocol.errors import ConfigError, RaiderError
from raider_worker.protocol.stream import JsonObject
from raider_worker.system.concurrency import background
from raider_worker.transport.connection import HallGoneError

_ANSWER_SECONDS = 10


def start_hall(root: Path, *, in_background: bool, as_json: bool) -> None:
    config = read_hall_config(root)
    needs_check = config.entries or config.cluster
    problems = service_problems(root, config, workspace_catalogue(root), os.environ) if needs_check else ()
    for problem in (*config.warnings, *problems):
        warn(str(problem))
    if in_background:
        pid = anyio.run(_promote, root)
        if as_json:
            write_json(pid=pid)
        return
    serve(root, current_caller(root=root))
    anyio.run(_proxy_running_hall, root)


def stop_hall(root: Path, *, as_json: bool) -> None:
    if hall := _find_hall(root):
        anyio.run(_stop, root, hall)
    clear_survivors(root)
    with suppress(RaiderError), read_store(root) as store:
        if hall and store.agents(*LIVE) and not is_locked(root):
            warn(f"the Hall could not save its last state, so work may be repeated; see {log_path(root)}")
    if as_json:
        write_json(pid=hall.pid if hall else None)
    write_stderr(f"The Hall with pid {hall.pid} has stopped." if hall else "No Hall is running here.")


def show_status(root: Path, *, as_json: bool) -> None:
    status, (agents, interrupted) = anyio.run(_status, root), list_agents(root, everything=False)
    schedules, problems = _schedule_rows(root, status)
    since, waits, cap = time.time() - 86_400, wait_needs(agents), _daily_cap(root)
    with read_store(root) as store:
        failed, today = store.count_failed_leads(since), total_of(store.spent(since))
        missed = notification_needs(store, since, has_hall=status.pid is not None)
        pulls = list(_pull_request_rows(store))
    intake = _intake_rows(root)
    problems = [*problems, *(need.message for need in missed)]
    if as_json:
        fields = asdict(status) | {"schedules": schedules, "problems": problems}
        fields |= {"failed": failed, "today": today, "usd_per_day": cap, "waits": waits}
        fields |= {"intake": intake, "pull_requests": pulls}
        write_json(**fields, **workspace_concerns(root)._asdict(), interrupted=interrupted)
        return
    if status.pid is None:
        write("No Hall is running here.")
    else:
        write(f"The Hall runs with pid {status.pid} ({status.mode}).")
        write(f"Agents: {status.running} running, {status.waiting} waiting, {status.queued} queued.")
    if interrupted:
        write(f"{counted(interrupted, 'tree')} interrupted; `hall ps --all` says why.")
    for wait in waits:
        write(one_line(wait.message))
    if failed or today.calls or today.cost_usd != 0 or cap is not None:
        limit = "" if cap is None else f" of {format_cost(cap)} (usd_per_day)"
        write(f"Last 24 hours: {failed} failed; spent {describe_total(today, limit)}. See `hall report`.")
        write(UNCOUNTED)
    if schedules:
        write_table([("JOB", "RAIDER", "CRON", "NEXT", "LAST RUN"), *map(_job_cells, schedules)])
        if status.mode != "daemon":
            write("Jobs run only after `hall start`.")
    if intake:
        write_table([("LABEL", "RAIDER", "DELIVER"), *map(_rule_cells, intake)])
    if pulls:
        write_table(
            [("PULL REQUEST", "LEAD", "ROUNDS"), *((p["url"], p["id"], str(p["rounds"])) for p in pulls)]
        )
    if (intake or pulls) and status.mode != "daemon":
        write("Issues and pull requests are watched only after `hall start`.")
    for problem in problems:
        write(f"Problem: {problem}")
    show_waiting_deliveries(root)
    show_concerns(workspace_concerns(root))


def _daily_cap(root: Path) -> float | None:
    with suppress(ConfigError):  # it is among the problems
        return read_hall_config(root).limits.usd_per_day
    return None


def _find_hall(root: Path) -> psutil.Process | None:
    """psutil remembers the start time, so it never signals a later process with the same pid."""
    while (pid := lock_holder(root)) is not None:
        if pid <= 0:
            raise RaiderError("the Hall runs in another container or on another host; stop it there")
        with suppress(psutil.NoSuchProcess):
            hall = psutil.Process(pid)
            if lock_holder(root) == pid:
                return hall
    return None


async def _promote(root: Path) -> int | None:
    async with open_client(root) as client:
        for problem in await client.promote(current_caller(root=root)):
            warn(problem)
        pid = (await client.status()).pid
    write_stderr(f"The Hall runs with pid {pid}.")
    return pid


async def _proxy_running_hall(root: Path) -> None:
    """Stands in for a Hall that was already running: a terminal or systemd expects this process to be it."""

    async def forward(signals: AsyncIterator[signal.Signals], hall: psutil.Process) -> None:
        await anext(signals)
        await _stop(root, hall)

    with anyio.open_signal_receiver(*stop_signals()) as signals:
        await _promote(root)
        if hall := _find_hall(root):
            async with background(lambda: forward(signals, hall)):
                await _wait_for_exit(hall, poll=0.25)
    if hall_info_path(root).exists() and not is_locked(root):
        raise RaiderError("the Hall died")


async def _stop(root: Path, hall: psutil.Process) -> None:
    """Uses a signal, which also reaches a Hall with another protocol version."""
    try:
        grace = read_hall_config(root).cancel_grace
    except RaiderError:
        grace = 30
    with suppress(psutil.NoSuchProcess):
        hall.terminate()
        hall.resume()
        with anyio.move_on_after(2 * grace + 2 * _ANSWER_SECONDS):
            await _wait_for_exit(hall)
            return
        warn("the Hall does not stop; killing it")
        hall.kill()
        await _wait_for_exit(hall)


async def _wait_for_exit(process: psutil.Process, poll: float = 0.02) -> None:
    with suppress(psutil.NoSuchProcess):
        # Its lock is released only when its last thread exits.
        while process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        ):
            await anyio.sleep(poll)


async def _status(root: Path) -> Status:
    async with open_client(root) as client:
        with anyio.move_on_after(_ANSWER_SECONDS):
            try:
                return await client.status()
            except HallGoneError:
                return Status()
    raise RaiderError(f"the Hall has not answered for {_ANSWER_SECONDS} s; `hall stop` ends it")


def _schedule_rows(root: Path, status: Status) -> tuple[list[JsonObject], list[str]]:
    """Also returns problems. Prefers a daemon's view: it has its own time zone and the last valid file."""
    upcoming, problems = status.schedules, status.problems
    if not upcoming:
        try:
            config = read_hall_config(root)
            jobs, problems = config.jobs, problems or config.bad_entries
            trusted = filter_trusted(jobs, root)
            upcoming = [job.upcoming(time.time(), trusted=job in trusted) for job in jobs]
        except ConfigError as error:
            problems = problems or [str(error)]
    with read_store(root) as store:
        lasts = [store.newest_of_slot(JOB_SLOT + job.id) for job in upcoming]
    runs = [last and _last_run(last, status) for last in lasts]
    rows = [asdict(job) | {"last": run} for job, run in zip(upcoming, runs, strict=True)]
    return rows, problems


def _last_run(lead: Agent, status: Status) -> JsonObject:
    state = "interrupted" if lead.live and status.pid is None else lead.state
    return {"id": lead.id, "state": state, "error": lead.outcome and lead.outcome.error}


def _job_cells(row: JsonObject) -> tuple[object, ...]:
    when = (row["next"] or "never").replace("T", " ") + " (needs `hall trust`)" * (not row["trusted"])
    last = row["last"] and f"{row['last']['id']} {row['last']['state']}"
    return row["id"], row["name"], row["cron"], when, last


def _intake_rows(root: Path) -> list[JsonObject]:
    with suppress(ConfigError):  # it is among the problems
        trusted = filter_trusted(rules := read_hall_config(root).intake, root)
        return [asdict(rule) | {"trusted": rule in trusted} for rule in rules]
    return []


def _rule_cells(row: JsonObject) -> tuple[object, ...]:
    return row["label"], row["name"], row["deliver"] + " (needs `hall trust`)" * (not row["trusted"])


def _pull_request_rows(store: Reader) -> Iterator[JsonObject]:
    for lead in store.with_open_pull_request():
        watch = store.open_record(WATCHES, watch_id(lead.id, lead.own_delivery.number), Watch)
        yield {"id": lead.id, "url": lead.own_delivery.url, "rounds": watch.rounds if watch else 0}
