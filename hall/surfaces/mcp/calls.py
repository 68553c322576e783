"""The types of an MCP tool, its call and its result."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from mcp import types

from hall.client.run_request import RunRequest
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import UsageError, label_of
from raider_worker.tools.base import schema_of


@dataclass(frozen=True)
class Call:
    defaults: RunRequest
    report_progress: Callable[[str], None]
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(message)


class Arguments(msgspec.Struct, forbid_unknown_fields=True):
    """Rejects unknown arguments, so that no model believes it has set a permission or a limit."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[Arguments]
    run: Callable[[Any, Call], Awaitable[types.CallToolResult]]
    read_only: bool = False

    def definition(self) -> types.Tool:
        return types.Tool(
            name=self.name,
            description=self.description,
            input_schema=schema_of(self.arguments),
            annotations=types.ToolAnnotations(read_only_hint=self.read_only),
        )

    async def call(self, raw: dict[str, Any], call: Call) -> types.CallToolResult:
        given = {key: value for key, value in raw.items() if value is not None}
        try:
            arguments = msgspec.convert(given, self.arguments, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"invalid arguments for {self.name}: {error}") from None
        return await self.run(arguments, call)


def result(
    text: str, fields: dict[str, Any], warnings: Sequence[str], *, is_error: bool = False
) -> types.CallToolResult:
    """Clients show their model either the text or the structured form, so each is complete."""
    warnings = list(dict.fromkeys(warnings))
    text = "\n".join([text, *(f"{label_of(warning)}: {warning}" for warning in warnings)])
    document = json.dumps({"version": 1, **fields, "warnings": warnings}, ensure_ascii=False)
    return types.CallToolResult(
        content=[types.TextContent(text=well_formed(text))],
        structured_content=json.loads(well_formed(document)),  # a path need not be valid UTF-8
        is_error=is_error,
    )
