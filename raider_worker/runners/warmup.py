"""Warms up the fork server by running one worker against a fake Hall.

A fork copies each page that it writes to, and Python writes to whatever it runs. After the warm-up, all that
a run imports, compiles or caches is shared, and its code lies on few pages. That saves each worker about 2 MB
and the time to copy them. No event loop, socket or thread is left behind.
"""

import asyncio
import gc
import os
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import psutil  # noqa: F401 - or each worker would load it to watch its first command
import zmq
import zmq.asyncio

import raider_worker.permissions.shell_rules  # noqa: F401 - or each worker's first command would load the parser
from raider_worker.protocol import messages as wire
from raider_worker.protocol.conversation import Assistant, ToolCall, ToolResult, Usage
from raider_worker.protocol.envelope import Envelope, pack, unpack
from raider_worker.protocol.instructions import InstructionOptions
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.model import Completion
from raider_worker.protocol.role import ProjectContext, Role
from raider_worker.protocol.settings import Settings
from raider_worker.runners.worker_process import Worker
from raider_worker.system.concurrency import background
from raider_worker.transport.address import hall_address, hall_folder

_WORKER_MESSAGE: Any = wire.WorkerMessage
_PROJECT = ProjectContext(instruction_options=InstructionOptions(has_scoped_rules=False))


def warm_up() -> None:
    with suppress(OSError, zmq.ZMQError), tempfile.TemporaryDirectory() as folder, chdir(folder):
        root = Path(folder)
        for name in ("objects", "refs"):  # an empty repository, since a run in one has more to do
            (root / ".git" / name).mkdir(parents=True)
        (root / ".git/HEAD").write_text("ref: refs/heads/main\n")
        hall_folder(root).mkdir(parents=True)
        (root / "file").write_text("text\n")
        _run_once(root)
        used: dict[int, CodeType] = {}  # by identity: equal code objects hash slowly
        sys.setprofile(lambda frame, *_: used.setdefault(id(frame.f_code), frame.f_code))
        try:
            _run_once(root)
        finally:
            sys.setprofile(None)
        # New copies are adjacent in memory, which saves each worker 0.6 MB. Both steps are documented Python.
        for function in gc.get_objects():
            if type(function) is FunctionType and id(function.__code__) in used:
                function.__code__ = function.__code__.replace()
    tempfile.tempdir = None  # each run has a TMPDIR of its own


def _run_once(root: Path) -> None:
    with closing(asyncio.SelectorEventLoop()) as loop:
        loop.run_until_complete(_run_with_fake_hall(root))


async def _run_with_fake_hall(root: Path) -> None:
    with hall_address(root) as address, zmq.asyncio.Context() as context, context.socket(zmq.ROUTER) as hall:
        hall.linger = 0
        hall.bind(address)
        async with background(lambda: _fake_hall(hall)):
            await Worker(root, "token").serve()


async def _fake_hall(hall: zmq.asyncio.Socket) -> None:
    while True:
        peer, frame = await hall.recv_multipart()
        envelope = unpack(frame, Envelope)
        if envelope.id:
            reply = _reply(unpack(envelope.body, _WORKER_MESSAGE))
            await hall.send_multipart([peer, pack(reply, id=envelope.id)])


def _reply(request: wire.WorkerMessage) -> object:
    match request:
        case wire.Hello():
            return wire.Assignment(
                agent_id="warmup",
                name="warmup",
                parent="lead",
                depth=1,
                session=os.urandom(4).hex(),
                role=Role(engine="script", model="script", project=_PROJECT),
                settings=Settings(engine="script", endpoints={}),
                environment=list(os.environb.items()),
                grace=0,
                heartbeat=60,
                park_after=60,
            )
        case wire.FetchMail() if request.answer is None:
            return [Mail("task", "task", "text")]
        case wire.CallModel() | wire.ContinueModelCall():
            read = ToolCall("call", "read_file", '{"path": "file"}')
            has_read = isinstance(request.request.messages[-1], ToolResult)
            return Completion(Assistant("text", () if has_read else (read,)), Usage())
    return None
