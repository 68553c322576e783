"""Runs an agent's tools by name, and turns their errors into results for the model."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

from briefing import nearest
from raider_worker.protocol.conversation import Message, well_formed
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.model import ToolSpec
from raider_worker.protocol.tool_calls import Call, OutOfBounds, Result, ToolError
from raider_worker.tools.aliases import resolve_tool_name
from raider_worker.tools.base import Tool
from raider_worker.tools.catalogue_search import found_tools
from raider_worker.tools.images import convert_images

log = logging.getLogger(__name__)


class Toolbox:
    PARKED: ClassVar[tuple[str, ...]] = ("effort",)

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self.specs = [tool.spec for tool in self._tools.values() if not (tool.held_back or tool.denied)]
        self._held_back = {tool.name: tool.spec for tool in self._tools.values() if tool.held_back}
        self.effort: str | None = None  # of the last skill that was loaded and names one

    @property
    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    def specs_for(self, messages: Iterable[Message]) -> list[ToolSpec]:
        """The tools of the request that follows `messages`."""
        found = dict.fromkeys(found_tools(messages, self.resolve)) if self._held_back else {}
        return [*self.specs, *(self._held_back[name] for name in found if name in self._held_back)]

    def resolve(self, name: str) -> str:
        """The name of the tool that a model means by `name`. Unchanged if that is not certain."""
        return name if name in self._tools else resolve_tool_name(name, self._tools) or name

    def find(self, name: str) -> Tool | None:
        return self._tools.get(name)

    async def run(self, name: str, arguments: dict[str, Any], call: Call) -> Result:
        """Only a RunError propagates, which ends the run."""
        try:
            if name not in self._tools:
                known = ", ".join(spec.name for spec in self.specs) or "none"
                meant = next((tool for tool in self._tools if tool.endswith(f"__{name}")), None)
                guess = f" Did you mean {meant}?" if (meant := meant or nearest(name, self._tools)) else ""
                raise ToolError(f"Error: No such tool available: {name}.{guess} Your tools: {known}")
            result = await self._tools[name].run(arguments, call)
        except ToolError as error:
            result = Result(str(error), is_error=True, is_out_of_bounds=isinstance(error, OutOfBounds))
        except RunError:
            raise
        except Exception as error:
            log.exception("the tool %s failed", name)
            result = Result(f"The tool {name} failed: {type(error).__name__}: {error}", is_error=True)
        self.effort = result.effort or self.effort
        if result.images:
            result = await convert_images(result)
        messages = tuple(map(well_formed, result.messages))
        return replace(result, content=well_formed(result.content), messages=messages)
