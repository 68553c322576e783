"""Reads a stream less often when many are open, since a read costs far more than a token in it."""

import asyncio
import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import httpx2

    from raider_worker.system.network.route import Route

TICK = 0.025  # pauses end at its multiples, so that many streams share a wake-up and a commit
PAUSE_PER_STREAM = 0.004
LONGEST_PAUSE = 0.5
PAUSE_SHARE = 0.1  # of a stream's age, so that a short answer is not held up

_BACKLOG_BYTES = 32_768  # after a read this large, more is probably waiting
_EVENT_END = (b"\n\n\r\n", b"\r\n\r\n\r\n")  # an event's blank line, and the end of its HTTP chunk
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})\r\n")


def on_tick(seconds: float) -> float:
    """The loop's time after about `seconds`."""
    return round((asyncio.get_running_loop().time() + seconds) / TICK) * TICK


def open_streams() -> int:
    return _PacedReader.count


@contextmanager
def paced(response: "httpx2.Response", route: "Route", is_urgent: Callable[[], bool]) -> Iterator[None]:
    """Replaces the connection's `read`: only below the HTTP parser is it known that nothing is left."""
    if route.proxy_tls:  # through two layers of TLS, a read may give one token although more has come
        yield
        return
    connection = response.extensions["network_stream"]
    connection.read = read = _PacedReader(response, connection, is_urgent).read
    _PacedReader.count += 1
    try:
        yield
    finally:
        _PacedReader.count -= 1
        if connection.read is read:  # otherwise another response has the connection by now
            del connection.read


class _PacedReader:
    count: ClassVar[int] = 0

    def __init__(self, response: "httpx2.Response", connection: Any, is_urgent: Callable[[], bool]) -> None:
        self._response, self._connection, self._is_urgent = response, connection, is_urgent
        self._tls: ssl.SSLObject | None = connection.get_extra_info("ssl_object")
        self._loop = asyncio.get_running_loop()
        self._opened_at = self._loop.time()
        self._has_backlog = self._is_between_chunks = False
        headers = response.headers
        self._has_plain_chunks = (
            headers.get("transfer-encoding") == "chunked"
            and headers.get("content-type", "").startswith("text/event-stream")
            and "content-encoding" not in headers
        )

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        read = type(self._connection).read
        if self._response.is_closed:  # the connection is back in its pool
            return bytes(await read(self._connection, max_bytes, timeout))
        await self._pause()
        data: bytes = await read(self._connection, max_bytes, timeout)
        if self._tls and data:
            data += b"".join(_received_records(self._tls, max_bytes))
        self._has_backlog = len(data) >= _BACKLOG_BYTES
        can_join = self._has_plain_chunks and self._is_between_chunks
        self._is_between_chunks = data.endswith(_EVENT_END)
        return join_chunks(data) if can_join else data

    async def _pause(self) -> None:
        now = self._loop.time()
        pause = min(self.count * PAUSE_PER_STREAM, (now - self._opened_at) * PAUSE_SHARE, LONGEST_PAUSE)
        if pause >= TICK and not self._has_backlog and not self._is_urgent():
            await asyncio.sleep(on_tick(pause) - now)


def _received_records(tls: ssl.SSLObject, max_bytes: int) -> Iterator[bytes]:
    """A read gives one TLS record, and a provider sends one for each token. These have come with it."""
    with suppress(ssl.SSLError):  # usually that no more has come; the next read meets any other again
        while record := tls.read(max_bytes):
            yield record


def join_chunks(data: bytes) -> bytes:
    """Makes one HTTP chunk of the whole ones that `data` starts with. The parser still judges the rest."""
    bodies, start = [], 0
    while (size := _CHUNK_SIZE.match(data, start)) and (length := int(size[1], 16)):
        end = size.end() + length
        if data[end : end + 2] != b"\r\n":
            break
        bodies.append(data[end - length : end])
        start = end + 2
    if len(bodies) < 2:
        return data
    body = b"".join(bodies)
    return b"%x\r\n%b\r\n%b" % (len(body), body, data[start:])
