"""Collects the text that an outside program's model writes, and streams it."""

import asyncio
import re

from raider_worker.protocol import stream
from raider_worker.runners.acp.reports import Secrets, clean
from raider_worker.transport.link import Link

MAX_MESSAGE = 1_000_000  # characters

_INTERVAL = 0.05  # seconds between two events, each of which the Hall stores
_LONGEST_KEY = 500
_LAST_WORD = re.compile(r"[!-~]*")  # matched against reversed text


class Speech:
    def __init__(self, link: Link, secrets: Secrets) -> None:
        self.needs_break = False  # the next text would otherwise run on from the last message
        self._link = link
        self._secrets = secrets
        self._text = self._thinking = ""
        self._shown = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def text(self) -> str:
        return self._text.strip()

    def say(self, text: str) -> None:
        if len(self._text) <= MAX_MESSAGE:
            self._text += text[: MAX_MESSAGE + _LONGEST_KEY - len(self._text)]
            self._timer = self._timer or asyncio.get_running_loop().call_later(_INTERVAL, self._show_words)

    def think(self, text: str) -> None:
        if len(self._thinking) <= MAX_MESSAGE:
            self._thinking += text[: MAX_MESSAGE + _LONGEST_KEY - len(self._thinking)]

    def show_all(self) -> None:
        self._show(len(self._text))

    def take(self) -> tuple[str, str]:
        """Ends the message. Returns its text, and the thinking that came with it."""
        self.show_all()
        text, thinking = (clean(one, self._secrets, MAX_MESSAGE) for one in (self._text, self._thinking))
        self.needs_break |= bool(text)
        self._text, self._thinking, self._shown = "", "", 0
        return text, thinking

    def _show_words(self) -> None:
        """The last word may be the start of a key, which can be recognised only when it is whole."""
        tail = self._text[-_LONGEST_KEY:]
        word = _LAST_WORD.match(tail[::-1]) if self._secrets or "hall-" in tail else None
        self._show(len(self._text) - (word.end() if word else 0))

    def _show(self, end: int) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if end > self._shown:
            text = clean(self._text[self._shown : end], self._secrets, MAX_MESSAGE)
            self._link.emit(stream.TextDelta("\n\n" * self.needs_break + text))
            self._shown, self.needs_break = end, False
