"""The MCP server of an outside agent's worker, through the SDK's client, with tools that a test holds."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from raider_worker.permissions.gate import Gate
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.protocol.conversation import ToolCall
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.model import ToolSpec
from raider_worker.protocol.policy import Policy
from raider_worker.protocol.tool_calls import Result
from raider_worker.runners.acp import mcp_server
from raider_worker.runners.acp.hall_calls import HallCalls
from raider_worker.runners.acp.loopback import serve_loopback
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import MessageRecord
from raider_worker.tools.base import Tool
from raider_worker.tools.files.versions import FileVersions
from raider_worker.tools.structured.tool import answer_tool
from raider_worker.tools.toolbox import Toolbox
from tests.support.tools import until

SCHEMA = {"type": "object", "properties": {"prompt": {"type": "string"}}}
LONG_NAME = "mcp__" + "x" * 50 + "__status"


class Worker:
    """Its `agent` tool ends when the test sets `may_end`."""

    def __init__(self, root):
        self.started, self.mail, self.may_end = [], [], anyio.Event()
        self.journal = Journal(None, print)
        link = SimpleNamespace(emit=lambda _: None, post=self.mail.append)
        names = "agent", "bash", LONG_NAME
        tools = [Tool(ToolSpec(name, "", SCHEMA), self.run, concurrent=True) for name in names]
        tools.append(answer_tool({"type": "object", "required": ["n"]}, lambda: False))
        job = SimpleNamespace(agent_id="", worktree=None, fingerprints=())
        gate = Gate(root, Policy(mode="bypassPermissions"), link, list)
        self.calls = ToolCallRunner(Toolbox(tools), self.journal, link, Pipeline(), gate, job, FileVersions())
        self.restart()

    def restart(self):
        self.hall = HallCalls(self.calls, self.begin, anyio.lowlevel.checkpoint)

    async def run(self, arguments, _):
        self.started.append(arguments["prompt"])
        await self.may_end.wait()
        return Result(f"report of {arguments['prompt']}", messages=("a skill's text",))

    def begin(self, name, arguments, call_id):
        call, number = ToolCall(call_id, name, json.dumps(arguments)), self.journal.history.calls + 1
        step = {"calls": (call,), "first_call": number, "stop": "tools", "overlaps": True}
        self.journal.write(MessageRecord(role="assistant", content="", **step))
        return f"c{number}", call

    @property
    def awaited(self):
        return sum(call.is_awaited for call in self.hall._undelivered)

    @asynccontextmanager
    async def client(self, transport="http", mode="legacy"):
        async with (
            serve_loopback() as loopback,
            mcp_server.serve_tools(loopback, lambda: self.hall) as server,
        ):
            self.entry = entry = server.entry(http=transport == "http")
            pairs = {pair["name"]: pair["value"] for pair in entry.get("headers") or entry["env"]}
            async with httpx2.AsyncClient(headers=pairs, trust_env=False, timeout=None) as self.http:
                if transport == "http":
                    streams = streamable_http_client(entry["url"], http_client=self.http)
                else:
                    streams = StdioServerParameters(command=entry["command"], args=entry["args"], env=pairs)
                async with Client(streams, mode=mode) as client:
                    yield client


@pytest.fixture
async def worker(tmp_path):
    return Worker(tmp_path)


@pytest.mark.parametrize("how", [("http", "legacy"), ("http", "auto"), ("stdio", "legacy")], ids="-".join)
async def test_a_call_that_times_out_goes_on_and_is_rejoined_or_mailed(worker, how, monkeypatch):
    monkeypatch.setattr(mcp_server, "PROGRESS_INTERVAL", 0.01)

    async def give_up(prompt):
        async def on_progress(*_):
            scope.cancel()

        with anyio.CancelScope() as scope:
            await client.call_tool("agent", {"prompt": prompt}, progress_callback=on_progress)
        await until(lambda: prompt in worker.started and not worker.awaited)

    async with worker.client(*how) as client, worker.hall:
        agent, shortened, _ = (await client.list_tools()).tools
        assert agent.annotations.read_only_hint and len(f"mcp__hall__{shortened.name}") == 64
        await give_up("first")
        await give_up("second")
        worker.may_end.set()
        again = await client.call_tool("agent", {"prompt": "first", "description": "Try again"})
        assert again.content[0].text == "report of first\n\na skill's text"
        await client.call_tool(shortened.name, {"prompt": "third"})
        assert (await client.call_tool("bash", {"prompt": "the program has its own"})).is_error
        await worker.hall.end_turn()

    assert worker.started == ["first", "second", "third"]
    [mail] = worker.mail
    assert "report of second" in mail.text


async def test_a_closed_connection_loses_no_result_and_mail_is_fetched_only_between_calls(worker):
    fetches = []

    async def fetch():
        async with worker.hall.quiet():
            fetches.append(dict(worker.journal.history.open_calls))

    async with worker.client() as _, worker.hall, anyio.create_task_group() as tasks:
        url, accept = worker.entry["url"], {"accept": "application/json, text/event-stream"}
        assert (await worker.http.post(url, headers={"authorization": "Bearer other"})).status_code == 401
        about = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "", "version": ""},
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about}
        session = (await worker.http.post(url, json=message, headers=accept)).headers["mcp-session-id"]
        message |= {"method": "tools/call", "params": {"name": "agent", "arguments": {"prompt": "slow"}}}
        async with worker.http.stream(
            "POST", url, json=message, headers={**accept, "mcp-session-id": session}
        ):
            await until(lambda: worker.started)
            tasks.start_soon(fetch)
        await until(lambda: not worker.awaited)
        worker.may_end.set()
        await worker.hall.end_turn()

    assert fetches == [{}] and "report of slow" in worker.mail[0].text


@pytest.mark.parametrize("has_turn_ended", [False, True])
async def test_a_resumed_program_is_told_once_of_each_result_that_it_may_lack(worker, has_turn_ended):
    history = worker.journal.history
    async with worker.hall, anyio.create_task_group() as tasks:
        tasks.start_soon(worker.hall.call, "agent", {"prompt": "abandoned"})
        await until(lambda: worker.started)
        tasks.cancel_scope.cancel()
        with anyio.CancelScope(shield=True):
            await until(lambda: not worker.awaited)
            worker.may_end.set()
            await worker.hall.call("agent", {"prompt": "read"})
            worker.hall.confirm_returned()
            await worker.hall.call("agent", {"prompt": "just returned"})
            worker.journal.write(MessageRecord(role="assistant", content="Hm", stop="pause", overlaps=True))
            if has_turn_ended:
                await worker.hall.end_turn()
    known = len(history.messages)
    for _ in range(2):
        worker.restart()
        await worker.hall.recover()

    told = "".join(message.content for message in history.messages[known:])
    counts = [told.count(f"report of {name}") for name in ("abandoned", "read", "just returned")]
    assert (counts, len(worker.mail)) == (([0, 0, 0], 1) if has_turn_ended else ([1, 0, 1], 0))


async def test_answers_that_never_fit_end_the_run_within_a_turn(worker):
    with pytest.raises(RunError, match="no valid answer in 5 attempts"):
        async with worker.hall:
            for _ in range(5):
                assert (await worker.hall.call("structured_output", {})).is_error
