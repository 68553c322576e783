"""Tells a program that hangs from one that waits, by the messages that pass."""

import time
from collections.abc import Callable

import anyio

from raider_worker.runners.acp.launch import Json

_SETUP_SECONDS = 120  # at most, for a request outside a turn
_TOOL_FACTOR = 12  # a command may be silent for much longer than a model
_PROMPT = "session/prompt"


class Silence:
    def __init__(self, seconds: float, idle_since: Callable[[], float]) -> None:
        """`idle_since` gives the monotonic time at which the program last waited for the loopback server."""
        self._seconds = seconds
        self._idle_since = idle_since
        self._heard = time.monotonic()
        self._ours: dict[str, str] = {}  # the methods of our open requests, by id
        self._theirs: set[str] = set()
        self._tool_calls: set[str] = set()

    def sent(self, message: Json) -> None:
        if "id" not in message:
            return
        if "method" not in message:
            self._theirs.discard(repr(message["id"]))
            self._heard = time.monotonic()
            return
        if not self._ours:  # so steering cannot keep a hung turn alive
            self._heard = time.monotonic()
        self._ours[repr(message["id"])] = message["method"]

    def received(self, message: Json) -> None:
        self._heard = time.monotonic()
        match message:
            case {"id": number, "method": _}:
                self._theirs.add(repr(number))
            case {"id": number}:
                if self._ours.pop(repr(number), None) == _PROMPT:
                    self._tool_calls.clear()
            case {"params": {"update": {"toolCallId": str(call), "status": "completed" | "failed"}}}:
                self._tool_calls.discard(call)
            case {"params": {"update": {"toolCallId": str(call), "sessionUpdate": "tool_call"}}}:
                if _PROMPT in self._ours.values():  # a loaded session replays its old calls
                    self._tool_calls.add(call)

    async def wait_for_hang(self) -> str:
        """Returns what the program has failed to do."""
        while not (verdict := self.verdict(time.monotonic())):
            await anyio.sleep(min(self._seconds / 4, 5))
        return verdict

    def verdict(self, now: float) -> str:
        if self._theirs or not self._ours:
            return ""
        if _PROMPT not in self._ours.values():
            oldest = next(iter(self._ours.values()))
            limit, what = min(self._seconds, _SETUP_SECONDS), f"did not answer `{oldest}`"
        elif self._tool_calls:
            limit, what = self._seconds * _TOOL_FACTOR, "reported nothing about its open tool call"
        else:
            limit, what = self._seconds, "sent nothing in its turn"
        return f"it {what} for {limit:,g} s" if now - max(self._heard, self._idle_since()) > limit else ""
