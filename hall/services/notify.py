"""The notification service, `python -m hall.services.notify ROOT`. It sends notices through Apprise.

Each URL has its own queue, so that a slow one delays no other. A notice is marked in the store before it is
sent: a crash can lose one, which `hall report` then says, but cannot repeat it.
"""

import logging
import os
import re
import socket
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from msgspec import json
from msgspec.structs import replace

from hall.client.client import Client, open_client
from hall.config.parsers.notify_urls import masked
from hall.protocol.notices import OWNER, Delivery, Notice
from hall.protocol.requests import KeepRecord
from hall.store.reader import read_store
from hall.views.notices import notice_text
from hall.workspace.log import log_to_stderr
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.privacy import forbid_inspection
from raider_worker.system.processes import GRACE
from raider_worker.system.processes.children import read_some
from raider_worker.transport.connection import HallGoneError

log = logging.getLogger("hall.services.notify")

_FAILURES_KEPT_SECONDS = 30 * 86_400
_WEBHOOKS = ("json", "form", "xml")  # programs read these, so their text is unchanged
_MENTION = re.compile(r"(?<!\w)@(?=[\w&])|<(?=[!#])")


class _Sender:
    def __init__(self, client: Client, hall: socket.socket) -> None:
        self._client = client
        self._hall = hall
        self._queues = defaultdict[str, anyio.Lock](anyio.Lock)  # by URL
        self._saving = anyio.Lock()

    async def deliver(self, delivery: Delivery) -> None:
        notice = delivery.notice
        with suppress(HallGoneError, ConnectionError):  # what is not taken is left to the next Hall
            async with anyio.create_task_group() as targets:
                for number, url in enumerate(delivery.urls, 1):
                    targets.start_soon(self._send, notice, number, url)
            if notice.taken:
                await self._save(notice, close=not notice.failures)
            self._hall.sendall(f"{notice.id}\n".encode())

    async def forget_old_failures(self) -> None:
        with suppress(RaiderError):
            with read_store(self._client.root) as store:
                notices = store.open_records(OWNER, Notice)
            for notice in notices:
                if notice.taken and notice.time < time.time() - _FAILURES_KEPT_SECONDS:
                    await self._save(notice, close=True)

    async def _send(self, notice: Notice, number: int, url: str) -> None:
        async with self._queues[url]:
            target = _target(url)  # loading takes a second, in which the notice should not count as taken
            try:
                await self._take(notice)
            except HallGoneError:
                return
            cause = await anyio.to_thread.run_sync(
                _notify, target, url, notice, self._client.root.name, abandon_on_cancel=True
            )
        if cause:
            notice.failures.append(f"notify URL {number} ({masked(url)}) {cause}")
            log.warning("%s, for %s", notice.failures[-1], notice.agent)

    async def _take(self, notice: Notice) -> None:
        async with self._saving:
            if not notice.taken:
                await self._save(replace(notice, taken=True))
                notice.taken = True

    async def _save(self, notice: Notice, *, close: bool = False) -> None:
        data = None if close else json.encode(notice).decode()
        try:
            await self._client.ask(KeepRecord(OWNER, notice.id, data), type(None))
        except HallGoneError:
            raise
        except RaiderError as error:  # with a full disk, the user needs the notice all the more
            log.warning("a notification cannot be recorded: %s", error)


@cache
def _target(url: str) -> Apprise:
    """Is empty for a URL that Apprise does not accept."""
    target = Apprise(asset=AppriseAsset(app_id="Raider Hall", app_desc="Raider Hall", async_mode=False))
    with suppress(Exception):  # a plugin's error may quote the URL
        target.add(Apprise.instantiate(url, asset=target.asset) or [])
    return target


def _notify(target: Apprise, url: str, notice: Notice, workspace: str) -> str | None:
    """Returns why it failed, in words of our own: Apprise's may quote a part of the URL."""
    if not target:
        return "is not one that Apprise accepts, or its service needs another package"
    if notice.kind == "check":
        return None
    title, body, level = notice_text(notice, workspace)
    if not url.lower().startswith(_WEBHOOKS):
        body = _MENTION.sub("\\g<0>\u200b", body)  # a model must not ping a whole channel
    result = target.notify(body, title, NotifyType(level), NotifyFormat.TEXT, interpret_escapes=False)
    if result:
        return None
    status = re.search(r"error=([1-5]\d\d)\b", " ".join(entry.message for entry in result.logs()))
    return f"answered with HTTP status {status[1]}" if status else "could not be reached, or gave no answer"


async def _serve(root: Path, hall: socket.socket) -> None:
    async with open_client(root) as client:
        sender, unread = _Sender(client, hall), b""
        async with anyio.create_task_group() as tasks:
            while chunk := await read_some(hall.fileno()):
                *lines, unread = (unread + chunk).split(b"\n")
                for line in lines:
                    tasks.start_soon(sender.deliver, json.decode(line, type=Delivery))
            tasks.start_soon(sender.forget_old_failures)
            tasks.cancel_scope.deadline = anyio.current_time() + GRACE  # for the sends under way


def main(root: Path) -> None:
    forbid_inspection()  # before the URLs arrive
    log_to_stderr()
    logging.captureWarnings(True)
    logging.root.handlers[0].addFilter(logging.Filter("hall"))  # the libraries' messages may quote a URL
    anyio.run(_serve, root, socket.socket(fileno=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # a thread may still wait for a slow target
