"""Shows progress as log lines, one per event."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from hall.surfaces.terminal.base import write_stderr
from hall.views.summary import describe_event
from hall.views.text import describe_spend, format_duration, name_affixes, one_line
from hall.views.tree_state import Agent, NameOf, TreeState
from raider_worker.protocol import stream

_WIDTH = 400


class PlainProgress:
    def __init__(self, name_of: NameOf | None) -> None:
        self._tree_state = TreeState(name_of)
        self._delegated: set[tuple[str, str]] = set()  # calls reported by a subagent's own lines
        self._merge_results: set[str] = set()  # shown under the author, so not again under the caller
        self._buffered: list[str] | None = None

    def event(self, event: stream.StreamEvent) -> None:
        if (agent := self._tree_state.apply(event)) and (description := self._describe(agent, event)):
            now = event.time or time.time()
            clock = format_duration(now - (self._tree_state.since or now))
            name = name_affixes(agent.group, is_workflow=False)[0] + agent.name
            self.warn(f"[{clock:>6}] {name}: {one_line(description, _WIDTH)}")

    def warn(self, line: str) -> None:
        if self._buffered is None:
            write_stderr(line)
        else:
            self._buffered.append(line)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._buffered = []
        try:
            yield
        finally:
            self.close()

    def close(self) -> None:
        buffered, self._buffered = self._buffered, None
        for line in buffered or ():
            write_stderr(line)

    def _describe(self, agent: Agent, event: stream.StreamEvent) -> str | None:
        match event:
            case stream.AgentStarted():
                self._delegated.add((event.parent, event.call))
                verb = "resumed" if event.resumed else "started"
                parent = f" by {agent.parent.name}" if agent.parent else ""
                where = " in the background" if agent.background else ""
                where += ", a workflow" * agent.is_workflow
                return f"{verb} as {agent.id}{parent}{where}: {agent.description}".removesuffix(": ")
            case stream.AgentState() if event.state in ("queued", "waiting") and not event.waits_for:
                return agent.state
            case stream.PermissionAsked():
                return f"asks to use {event.tool} (`hall approve {agent.id}`): {event.subject}"
            case stream.ToolCall() if event.name != "agent":
                return agent.tools[event.call]
            case stream.ToolResult() if event.status == "failed":
                is_shown = event.content[:_WIDTH] in self._merge_results
                if (agent.id, event.call) not in self._delegated and not is_shown:
                    return f"{event.name} failed: {one_line(event.content, _WIDTH // 2)}"
            case stream.MergeFinished():
                self._merge_results.add(event.message[:_WIDTH])
            case stream.AgentFinished():
                spent = ", ".join(describe_spend(agent.tokens, agent.cost))
                end = f"{event.status} ({format_duration(event.elapsed)}, {spent})"
                return f"{end}: {agent.end_reason}" if agent.end_reason else end
        return describe_event(event)
