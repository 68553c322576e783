"""A tool call of an outside program, as far as its updates have described it."""

from dataclasses import dataclass, field
from typing import Any

from raider_worker.runners.acp.launch import Json

EquivalentCall = tuple[str, Json]  # the name of one of our tools, and its arguments

_MAX_PRINTED = 200_000  # characters


@dataclass
class ProgramCall:
    id: str
    name: str = ""  # the program's own name for the tool, if it tells
    title: str = ""
    first_title: str = ""  # with which it was announced
    kind: str = "other"  # ACP's: read, edit, delete, move, search, execute, think, fetch, switch_mode, other
    status: str = "pending"
    input: Json = field(default_factory=dict)
    output: Any = None
    printed: str = ""  # by its command, if that is reported in pieces
    content: list[Json] = field(default_factory=list)  # ACP's items: text, diffs and terminals
    paths: list[str] = field(default_factory=list)  # its `locations`
    meta: Json = field(default_factory=dict)
    has_asked: bool = False  # for permission

    def update(self, fields: Json) -> None:
        """Takes the fields of a `tool_call`, a `tool_call_update` or a request. A wrong type is ignored."""
        for name in ("name", "title", "kind", "status"):
            if isinstance(value := fields.get(name), str):
                setattr(self, name, value)
        if fields.get("sessionUpdate") == "tool_call" and not self.first_title:
            self.first_title = self.title
        if isinstance(given := fields.get("rawInput"), dict):  # a request may repeat only some arguments
            self.input = given if "sessionUpdate" in fields else self.input | given
        if fields.get("rawOutput") is not None:
            self.output = fields["rawOutput"]
        if isinstance(content := fields.get("content"), list):
            self.content = [item for item in content if isinstance(item, dict)]
        if isinstance(places := fields.get("locations"), list):
            paths = (place.get("path") for place in places if isinstance(place, dict))
            self.paths = [path for path in paths if isinstance(path, str)]
        if isinstance(meta := fields.get("_meta"), dict):
            self.meta |= meta
            match meta.get("terminal_output_delta"):  # an extension of ACP that some adapters use
                case {"data": str(piece)} if len(self.printed) < _MAX_PRINTED:
                    self.printed += piece
