"""`hall events` and `hall logs`: stored events, then new ones as they come."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import anyio

from hall.client.client import open_client
from hall.client.follow import stored_events, watch_events
from hall.core.records import Agent
from hall.store.reader import read_store
from hall.surfaces.terminal.report import warn, write
from hall.views.summary import describe_event
from hall.views.text import format_cost, one_line
from raider_worker.protocol import stream
from raider_worker.protocol.stream import JsonObject
from raider_worker.sessions.store import SessionStore

_WIDTH = 400


def show_events(root: Path, after: int, *, follow: bool) -> None:
    _stream_events(root, after, None, _write_event, follow=follow)


def show_logs(root: Path, reference: str, *, follow: bool, as_json: bool) -> None:
    with read_store(root) as store:
        agent = store.find(reference)
        names = {agent.id: agent.name}
        for other in store.tree(agent.tree_id).agents.values():
            if other.parent_id in names:
                names[other.id] = other.name
        if not agent.live and not store.events(0, agent.lead_id):
            path = agent.session and SessionStore(root).shown_path(agent.session)
            journal = f"; its journal is {path}" if path else ""
            warn(f"the events of {agent.id} were dropped to make room for newer ones{journal}")

    def show(data: JsonObject) -> None:
        event = stream.parse(data)
        if isinstance(event, stream.AgentStarted) and event.parent in names:
            names[event.agent_id] = event.name or event.agent_id
        if event.agent_id not in names:
            return
        if as_json:
            _write_event(data)
        elif text := _describe(event):
            clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
            write(f"{clock} {one_line(names[event.agent_id])}: " + text.replace("\n", "\n    "))

    _stream_events(root, 0, agent, show, follow=follow)


def _stream_events(
    root: Path, after: int, agent: Agent | None, show: Callable[[JsonObject], None], *, follow: bool
) -> None:
    lead, until = (agent.lead_id, agent.id) if agent else (None, None)
    for event in stored_events(root, after, lead):
        show(event)
        after = event["seq"]

    async def keep_up() -> None:
        async with open_client(root) as client:
            async for event in watch_events(client, after, lead, until):
                show(event)

    if follow:
        anyio.run(keep_up)


def _write_event(event: JsonObject) -> None:
    write(json.dumps(event, separators=(",", ":")))


def _describe(event: stream.StreamEvent) -> str | None:
    match event:
        case stream.AgentState() if not event.waits_for:
            return event.state
        case stream.ModelUsage():
            tokens = f"{event.input_tokens:,} tokens in, {event.output_tokens:,} out"
            return (
                f"{'reported' if event.reported else 'model call'}: {tokens}, {format_cost(event.cost_usd)}"
            )
        case stream.HistoryCompacted():
            return f"compacted its history of {event.tokens:,} tokens"
        case stream.ToolCall():
            return one_line(f"{event.name} {json.dumps(event.arguments, ensure_ascii=False)}", _WIDTH)
        case stream.ToolResult():
            return one_line(f"{event.name} {event.status}: {event.content}", _WIDTH)
        case stream.Message():
            return f"answer: {event.content}"
        case stream.RunFinished() | stream.AgentFinished():
            return f"{event.status}: {event.error}" if event.error else event.status
    return describe_event(event)
