"""Starts the whole of an outside program in the agent's sandbox."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Setup
from raider_worker.runners.acp.sandbox_network import LISTEN, Tunnels
from raider_worker.system.processes import Child
from raider_worker.tools.sandbox.mounts import ProgramPaths, real_path, within

SANDBOX_NOTE = """You run in a sandbox, in which `.git` and the files that configure agents are read-only. \
So do not commit: leave your changes in the working tree, where the Hall picks them up."""


@asynccontextmanager
async def confined(context: Context, setup: Setup, loopback_url: str) -> AsyncIterator[Callable[..., Child]]:
    """Yields what starts the program: without a sandbox, `Child` itself."""
    bubblewrap, sandbox = context.toolset.shell.bubblewrap, context.job.settings.sandbox
    if not (bubblewrap and sandbox):
        yield Child
        return
    paths, tunnels = _own_paths(context, setup), None
    if context.job.settings.policy.sandboxed and (reach := _reach(setup, paths)):
        context.commands_need_approval = True
        context.warn(f"the commands of {context.title} need approval in the sandbox too: they can {reach}")
    if not sandbox.network:
        hosts = () if setup.access else context.profile.login_hosts
        if not (setup.access or hosts):
            context.warn(f"{context.title} has no network in the sandbox; for its model, set sandbox_network")
        tunnels = Tunnels(urlsplit(loopback_url).port or 0, hosts, context.warn)

    def start(
        command: Sequence[str], directory: Path, *, stdin: int, stderr: int, environment: Mapping[str, str]
    ) -> Child:
        return bubblewrap.start(
            tunnels.command(command) if tunnels else command,
            directory,
            stdin=stdin,
            stderr=stderr,
            environment=tunnels.environment(environment) if tunnels else environment,
            descriptors=[tunnels.theirs.fileno()] if tunnels else (),
            program=paths._replace(code=list(_code(command))),
        )

    # Not in a task group: a run that is cancelled still waits for the end of the program's turn.
    serving = asyncio.create_task(tunnels.serve()) if tunnels else None
    try:
        yield start
    finally:
        if serving:
            serving.cancel()


def _own_paths(context: Context, setup: Setup) -> ProgramPaths:
    profile = context.profile
    writable, private = profile.sandbox_folders(setup), profile.sandbox_private(setup)
    for path in (*writable, *private):
        if not path.suffix:
            with suppress(OSError):  # only what exists can be mounted; the program reports what it lacks
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return ProgramPaths([setup.scratch, *writable], profile.sandbox_settings(setup), private)


def _reach(setup: Setup, paths: ProgramPaths) -> str:
    """What the sandbox cannot keep from the program's commands, since the program needs it."""
    lasting = [path for path in paths.writable if not path.is_relative_to(setup.scratch)]
    if lasting and not setup.access:
        return "read its login"
    missing = (path for path in paths.settings if within(path, lasting) and not os.path.lexists(path))
    return next((f"create {path}, which it would obey later" for path in missing), "")


def _code(command: Sequence[str]) -> Iterator[Path]:
    """What must be visible even if it is installed in a hidden folder, such as /tmp."""
    yield from (Path(sys.prefix), Path(sys.base_prefix), LISTEN.parent)
    for word in command:
        if os.path.isabs(word) and os.path.isfile(word):
            for path in Path(word), real_path(word):
                yield next((up for up in reversed(path.parents) if up.name == "node_modules"), path)
