"""`raider-worker`: one agent in this process, which must supervise itself."""

import os
import sys
from contextlib import redirect_stdout

import msgspec

from hall.client.client import Client
from hall.client.standalone import StandaloneChannel
from hall.config.credentials import Credentials, resolve_credentials
from hall.protocol.requests import Submit
from hall.store.reader import read_store
from hall.surfaces.commands.attached import Stoppable, run_in_hall
from hall.surfaces.terminal.approvals import Show
from raider_worker.runners.registry import create_runner
from raider_worker.sessions.store import SessionStore
from raider_worker.system import processes
from raider_worker.system.concurrency import background, run_in_thread
from raider_worker.transport.link import Link


async def run_standalone(client: Client, submit: Submit, show: Show, stoppable: Stoppable) -> None:
    settings = submit.settings
    needs_jobs = submit.role.isolated or settings.deliver or settings.until or settings.protect
    # Only a Hall can end a workflow whose code hangs, and relay an outside program's model calls.
    if needs_jobs or submit.role.workflow or submit.role.is_outside:
        await run_in_hall(client, submit, show, stoppable)
        return
    is_known = False
    if submit.session is not None:
        with read_store(client.root) as store:
            is_known = store.newest_of_session(submit.session) is not None
    elif submit.settings.journal:
        submit = msgspec.structs.replace(submit, session=SessionStore(client.root).new_id())
    credentials = resolve_credentials(submit.settings, submit.caller, submit.role.keyed_engines)
    mark = f"standalone-{submit.id};"
    watchdog = _start_supervising(mark, credentials)

    def spared() -> list[int]:
        halls = [hall.pid for hall in client.started if hall.poll() is None]
        return halls if watchdog.pid is None else [*halls, watchdog.pid]

    async with background(lambda: processes.reap_orphans(spared)) as tasks:
        channel = StandaloneChannel(submit, credentials, mark, client, tasks, show)
        # A known agent may have mail, or subagents to rejoin. Only a Hall notifies and keeps shared limits.
        if is_known or submit.caller.notify or channel.needs_hall:
            await channel.join()
        assignment = channel.assignment
        run = create_runner(client.root, assignment, Link(channel), watchdog.start)
        channel.on_stop = run.handle_stop
        with stoppable(channel.halt), redirect_stdout(sys.stderr):  # plugins may print
            outcome = await run.execute()
            await run_in_thread(processes.end_descendants, assignment.grace, spared())
            watchdog.close()
            await channel.leave(outcome)


def _start_supervising(mark: str, credentials: Credentials) -> processes.Watchdog:
    """Removes keys from the environment, and marks commands so that they are found after a kill."""
    for name in os.environb.keys() - dict(credentials.environment).keys():
        del os.environb[name]
    os.environb.update(credentials.environment)  # with the variables of the `env` setting
    os.environ[processes.OWNER_VARIABLE] = mark
    processes.adopt_orphans()
    return processes.Watchdog(mark)
