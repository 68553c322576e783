"""Takes the plain deltas out of a stream before its SDK reads it, which costs several times as much.

The SDK still gets all else, in order: errors, pings, the end, and whatever is written in an unusual way.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

_NAMED = re.compile(rb"event: (?:content_block_delta|response\.[\w.]+\.delta)\ndata: (.*)")
_UNNAMED = re.compile(rb"data: (.*)")
_decode = msgspec.json.Decoder(dict).decode


class DeltaFilter:
    def __init__(self, api: str, on_delta: Callable[[dict[str, Any]], None]) -> None:
        self._match = (_UNNAMED if api == "chat" else _NAMED).fullmatch
        self._on_delta = on_delta
        self._sdk_has_begun = False  # an event, whose rest it must get too

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Yields the bytes for the SDK, which must have handled each piece before it asks for the next."""
        *events, rest = chunk.split(b"\n\n")
        for event in events:
            if self._sdk_has_begun or (delta := self._delta(event)) is None:
                self._sdk_has_begun = False
                yield event + b"\n\n"
            else:
                self._on_delta(delta)
        if rest:
            self._sdk_has_begun = True
            yield rest

    def _delta(self, event: bytes) -> dict[str, Any] | None:
        try:
            delta = _decode(found[1]) if (found := self._match(event)) else None
        except (ValueError, RecursionError):
            return None
        return None if delta is None or "error" in delta else delta
