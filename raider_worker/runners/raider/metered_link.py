"""Wraps a `Link` for one run: adds the effort to its model calls, and counts what they use."""

from typing import ClassVar

from msgspec.structs import asdict, replace

from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.messages import Child
from raider_worker.protocol.model import Completion, EngineError, ModelRequest
from raider_worker.protocol.rows import Metrics, TotalUsage
from raider_worker.transport.link import Link


class MeteredLink:
    PARKED: ClassVar[tuple[str, ...]] = (
        "_effort",
        "_usage",
        "_cost",
        "_models",
        "_calls",
        "tool_calls",
    )  # see `parking`

    def __init__(self, link: Link, effort: str | None) -> None:
        self._link = link
        self._effort = effort
        self._usage = Usage()
        self._cost: float | None = 0.0
        self._models: dict[str, None] = {}
        self._calls = self.tool_calls = 0

    def emit(self, event: stream.StreamEvent) -> None:
        self._link.emit(event)

    async def children(self) -> list[Child]:
        return await self._link.children()

    async def claims(self) -> list[str]:
        return await self._link.claims()

    async def complete(self, request: ModelRequest) -> Completion:
        completion = await self._complete_with_effort(request)
        self.count(completion.model or request.model, completion.usage, completion.cost)
        self.tool_calls += len(completion.message.calls)
        return completion

    def count(self, model: str, usage: Usage, cost: float | None) -> None:
        self._usage += usage
        self._cost = None if self._cost is None or cost is None else self._cost + cost
        self._models[model] = None
        self._calls += 1

    def metrics(self, seconds: float) -> Metrics:
        usage = TotalUsage(**asdict(self._usage), calls=self._calls, models=[*self._models])
        cost = self._cost and round(self._cost, 8)
        return Metrics(cost, 1, self._calls, self.tool_calls, round(seconds * 1000), usage)

    async def _complete_with_effort(self, request: ModelRequest) -> Completion:
        """Models differ in the efforts that they take, and an agent file cannot know its model."""
        if request.effort and self._effort != "":  # a skill's, unless the model has rejected one
            self._effort = request.effort
        try:
            return await self._link.complete(replace(request, effort=self._effort))
        except EngineError as error:
            if not (self._effort and error.fault == "fatal" and "effort" in str(error).lower()):
                raise
            self._link.emit(stream.AgentWarning(f"continuing without the effort '{self._effort}': {error}"))
            self._effort = ""
        return await self._link.complete(replace(request, effort=""))
