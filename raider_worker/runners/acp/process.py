"""Starts and ends the outside program, and carries its messages."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json, Launch


class Program:
    """A transport of the ACP SDK."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout

    async def send(self, message: Json) -> None:
        self._input.write(json.dumps(message).encode() + b"\n")
        await self._input.drain()

    async def receive(self) -> Json | None:
        line = await self._output.readline()
        return dict(json.loads(line)) if line else None

    async def close(self) -> None:
        self._input.close()

    async def explain(self, error: Exception) -> Exception:
        """Turns the failure of a request into the error that ends the run."""
        return error


@asynccontextmanager
async def running(context: Context, launch: Launch) -> AsyncIterator[Program]:
    context.before_command()
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *launch.command, cwd=launch.directory, env=launch.environment, stdin=pipe, stdout=pipe, limit=2**24
    )
    try:
        yield Program(process)
    finally:
        if process.returncode is None:
            process.kill()
