"""Many missions at once: `hall spawn --file`, and `hall wait` and `hall kill` for several agents."""

import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
import msgspec

from hall.client import run_request
from hall.client.agents import can_stop
from hall.client.client import Client, open_client
from hall.client.handle import RunHandle
from hall.client.task_list import TaskList
from hall.client.waiting import note_waited, outstanding_missions, results, unfinished_missions
from hall.config.hall_file.reader import FILE
from hall.core.records import Agent
from hall.protocol.requests import CancelRuns
from hall.store.reader import read_store
from hall.surfaces.terminal.base import Output, is_terminal, write_stderr
from hall.surfaces.terminal.output import Mode, StreamOutput
from hall.surfaces.terminal.report import warn, write, write_json
from hall.surfaces.terminal.trust import offer_trust
from hall.views.delivery import delivery_label
from hall.views.text import counted, describe_cost, one_line, printable
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.rows import DeliveryRow
from raider_worker.protocol.stream import JsonObject

_MANY = 20


def spawn_list(
    request: run_request.RunRequest, name: str, source: str, found: TaskList, mode: Mode, *, attach: bool
) -> int:
    root, warn_once = request.root, cache(warn)
    tasks = {f"{source}:{line}": task for line, task in found.tasks.items()}

    async def spawn() -> list[str]:
        ids: list[str] = []
        async with open_client(root) as client:
            raiders = await run_request.current_raiders(client)
            submits = run_request.prepare_spawns(request, name, raiders, tasks, warn_once)
            if len(submits) > _MANY and not (submits[0].slot or limits.missions or limits.agents):
                warn(f"all {len(submits):,} start at once; `limits: {{missions: N}}` in {FILE} queues them")
            for place, submit in zip(tasks, submits, strict=True):
                try:
                    ids.append((await RunHandle.start(client, submit)).agent_id)
                except RaiderError:
                    write_stderr(one_line(f"Queued {len(ids):,} of {len(tasks):,}, and stopped at {place}."))
                    raise
                if mode == "human":
                    with suppress(OSError):  # `| head` must not leave half of the list queued
                        os.write(1, f"{ids[-1]}\n".encode())
        return ids

    limits = run_request.check_hall_config(root, warn).limits
    offer_trust(root, request.flags)
    ids = anyio.run(spawn)
    done = f", and left out {found.done:,} marked as done" if found.done else ""
    write_stderr(f"Queued {counted(len(ids), 'task')}{done}.")
    if attach or mode == "stream":
        return wait_for_many(root, ids, mode)
    if mode == "json":
        with read_store(root) as store:
            states = [store.find(id).state for id in ids]
        rows = zip(ids, states, found.tasks, strict=True)
        write_json(missions=[{"id": id, "state": state, "line": line} for id, state, line in rows])
    return 0


def wait_for_many(root: Path, references: list[str] | None, mode: Mode) -> int:
    """None stands for all outstanding missions, with those that are queued meanwhile."""
    with read_store(root) as store:
        named = [*dict.fromkeys(store.find(reference).id for reference in references or ())]
    output = _Results(mode)

    async def wait() -> None:
        async with open_client(root) as client:
            await output.collect(client, lambda: outstanding_missions(root) if references is None else named)
            await client.wait_for_idle_exit()

    anyio.run(wait)
    output.finish()
    note_waited(root, output.ended)
    return int(any(result["status"] != "completed" for result in output.ended.values()))


def kill_many(root: Path, references: list[str] | None, *, as_json: bool) -> None:
    """None stands for all unfinished missions."""
    with read_store(root) as store:
        named = [store.find_one(reference, can_stop) for reference in references or ()]
        agents = {agent.id: agent for agent in named or unfinished_missions(store)}

    async def kill() -> dict[str, str]:
        async with open_client(root) as client:
            # Newest first, or each would start as the one before it gives up its place.
            ids = sorted(agents, key=lambda id: agents[id].started, reverse=True)
            await client.ask(CancelRuns(ids), type(None), start=True)
            states = {result["agent_id"]: result["status"] async for result in results(client, ids)}
            await client.wait_for_idle_exit()
        return states

    states = anyio.run(kill) if agents else {}
    if as_json:
        write_json(agents=[{"id": id, "state": states[id]} for id in agents])
    else:
        lines = [one_line(f"{agent.label} is {states[id]}") for id, agent in agents.items()]
        write("\n".join(lines) or "No mission is unfinished.")


class _Results(Output):
    """Tells of each end as it comes, and prints the results in the order in which they were asked for."""

    def __init__(self, mode: Mode) -> None:
        super().__init__()
        self.ended: dict[str, JsonObject] = {}
        self._ids: list[str] = []
        self._mode = mode
        self._stream = StreamOutput()

    async def collect(self, client: Client, wanted: Callable[[], list[str]]) -> None:
        while ids := [id for id in wanted() if id not in self.ended]:
            self._ids += ids
            async for result in results(client, ids, self._say_why_waiting):
                self.event(result)

    def event(self, data: JsonObject) -> None:
        self.ended[data["agent_id"]] = data = msgspec.to_builtins(data)
        if self._mode == "stream":
            self._stream.event(data)
        elif self._mode == "human":
            why = f": {one_line(data['error'], 300)}" if data.get("error") else ""
            refused = f", {counted(len(data['denied']), 'tool call')} refused" if data["denied"] else ""
            write_stderr(f"[{len(self.ended)}/{len(self._ids)}] {_ending(data)}{refused}{why}")

    def finish(self) -> None:
        ordered = [self.ended[id] for id in self._ids]
        if self._mode == "json":
            document = {"version": 1, "runs": [*map(stream.document_of, ordered)]}
            self._write_result(json.dumps(document, indent=2, sort_keys=True) + "\n")
        elif self._mode == "human":
            text = "\n".join(map(_section, ordered))
            self._write_result(printable(text) if is_terminal(self._stdout) else text)
            write_stderr(_totals(ordered) if ordered else "There is no mission to wait for.")

    def _say_why_waiting(self, agents: list[Agent]) -> None:
        for agent in agents:
            if agent.waits_for:
                self._warn_once(one_line(f"waiting: {agent.waits_for.message}", 300))
            if (request := agent.request) and request.verdict:
                how = f"`hall approve {agent.id}` or `hall deny {agent.id}`"
                self._warn_once(one_line(f"waiting for {how}: {request.tool} {request.subject}", 300))


def _ending(result: JsonObject) -> str:
    reason = f" ({result['reason']})" if result.get("reason") else ""
    return ", ".join([f"{result['agent_id']} {result['status']}{reason}", *_delivery_labels([result])])


def _delivery_labels(ended: list[JsonObject]) -> list[str]:
    return [
        delivery_label(msgspec.convert(row, DeliveryRow)) for end in ended if (row := end.get("delivery"))
    ]


def _section(result: JsonObject) -> str:
    answer = (result.get("response") or "").removesuffix("\n")
    head = f"==> {_ending(result)}: {one_line(result['agents'][0]['description'], 60)} <==\n"
    return head + (answer and f"{answer}\n")


def _totals(ended: list[JsonObject]) -> str:
    counts = Counter(result["status"] for result in ended)
    counts.update(deliveries := _delivery_labels(ended))
    costs = {row["id"]: Cost.from_json(row) for result in ended for row in result["agents"]}
    cost = describe_cost(Cost.total(costs.values()))
    advice = "\n`hall resume ID` resumes an interrupted agent." * ("interrupted" in counts)
    advice += "\n`hall report` has the size of each change, and the next command." * bool(deliveries)
    return " · ".join([*(f"{count:,} {status}" for status, count in counts.items()), cost]) + advice
