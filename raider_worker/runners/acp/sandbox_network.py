"""The two ways out of a sandbox without a network: to the worker's server, and to the program's vendor."""

import asyncio
import os
import re
import socket
import sys
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

import anyio

from raider_worker.protocol.errors import ConfigError
from raider_worker.system.network.variables import Proxy, proxy_for

LISTEN = Path(__file__).with_name("sandbox_listen.py")

_CONNECT = re.compile(rb"CONNECT ([a-zA-Z0-9.-]{1,253}):(\d{1,5}) HTTP/1\.[01]\r\n")
_MAX_CONNECTIONS = 128  # for each port; more wait, so the worker keeps descriptors for itself
_MAX_WARNINGS = 10
_BLOCK = 65536

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Tunnels:
    """The worker accepts connections on sockets of the sandbox's loopback, so no relay runs inside."""

    def __init__(self, port: int, hosts: Sequence[str], warn: Callable[[str], None]) -> None:
        """`port` is the worker's. `hosts` are patterns of HOST or HOST:PORT, served by an HTTPS proxy."""
        self._port = port
        self._proxy_port = port ^ 1  # any other port is free in a new namespace
        self._hosts = [host if ":" in host else f"{host}:443" for host in hosts]
        self._warn = warn
        self._warnings: set[str] = set()
        self._ours, self.theirs = socket.socketpair()

    def command(self, program: Sequence[str]) -> list[str]:
        """It needs to inherit `theirs`."""
        python, ports = os.path.realpath(sys.executable), f"{self._port},{self._proxy_port}"
        return [python, "-I", "-S", str(LISTEN), str(self.theirs.fileno()), ports, *program]

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        kept = {
            name: text
            for name, text in variables.items()
            if not re.fullmatch(r"(?i)(https?|all|no)_proxy", name)
        }
        if self._hosts:
            kept |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{self._proxy_port}")
            kept |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost")
            kept["NODE_USE_ENV_PROXY"] = "1"
        return kept

    async def serve(self) -> None:
        with self._ours, self.theirs:
            await anyio.wait_readable(self._ours)
            descriptors = socket.recv_fds(self._ours, 1, 2)[1]
        async with anyio.create_task_group() as tasks:
            for descriptor, handler in zip(descriptors, (self._to_worker, self._to_vendor), strict=False):
                tasks.start_soon(_accept, socket.socket(fileno=descriptor), handler)

    async def _to_worker(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await _join(reader, writer, *await asyncio.open_connection("127.0.0.1", self._port))

    async def _to_vendor(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        found = _CONNECT.match(await reader.readuntil(b"\r\n\r\n"))
        target = f"{found[1].decode().lower()}:{int(found[2])}" if found else "an address that is not HTTPS"
        if not (found and any(fnmatchcase(target, host) for host in self._hosts)):
            self._warn_once(f"the sandbox refused a connection to {target}; sandbox_network would allow it")
            writer.write(b"HTTP/1.1 403 Refused by the sandbox\r\nContent-Length: 0\r\n\r\n")
            return
        try:
            proxy = proxy_for(f"https://{target}", os.environ)
            if proxy and proxy.scheme != "http":
                raise ConfigError(f"{proxy} is not an HTTP proxy, so it needs sandbox_network")
            host, _, port = (proxy.address if proxy else target).rpartition(":")
            outside = await asyncio.open_connection(host.strip("[]"), int(port))
        except (OSError, UnicodeError, ConfigError) as error:
            self._warn_once(f"cannot reach {target} from the sandbox: {error}")
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            return
        if proxy:
            outside[1].write(_connect_request(target, proxy))  # its answer goes to the program
        else:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await _join(reader, writer, *outside)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            self._warn(message)


def _connect_request(target: str, proxy: Proxy) -> bytes:
    login = b64encode(unquote(proxy.login.removesuffix("@")).encode()).decode()
    authorization = f"Proxy-Authorization: Basic {login}\r\n" if login else ""
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n".encode()


async def _accept(listener: socket.socket, handler: Handler) -> None:
    slots = anyio.Semaphore(_MAX_CONNECTIONS)

    async def serve(connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                await handler(reader, writer)
        finally:
            writer.close()
            slots.release()

    with listener:
        listener.setblocking(False)
        async with anyio.create_task_group() as tasks:
            while True:
                await slots.acquire()
                tasks.start_soon(serve, (await asyncio.get_running_loop().sock_accept(listener))[0])


async def _join(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    far_reader: asyncio.StreamReader,
    far_writer: asyncio.StreamWriter,
) -> None:
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_copy, reader, far_writer)
            await _copy(far_reader, writer)
            tasks.cancel_scope.cancel()
    finally:
        far_writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_BLOCK):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()
