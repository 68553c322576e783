"""The Hall's entry point: takes the lock, ends leftover processes, serves, and cleans up."""

import logging
import os
import signal
from pathlib import Path

import anyio

from hall.children.survivors import Supervisors, mark_of
from hall.launchers.fork import ForkLauncher
from hall.protocol.caller import Caller
from hall.workspace.lock import HallInfo, take_lock
from hall.workspace.log import log_to_stderr
from raider_worker.protocol.errors import RaiderError
from raider_worker.system.fast_imports import gc_paused
from raider_worker.system.privacy import forbid_inspection
from raider_worker.system.processes import adopt_orphans, end_descendants, end_marked

log = logging.getLogger(__name__)


def stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


def serve(root: Path, daemon: Caller | None = None) -> None:
    """Returns only if another Hall holds the lock."""
    if (info := take_lock(root)) is None:
        return
    forbid_inspection()
    log_to_stderr()
    adopt_orphans()
    mark = mark_of(root)
    end_marked(mark)
    launcher = ForkLauncher(root, Supervisors(mark, root))  # first, so that it loads while the Hall does
    _reuse_large_blocks()
    code = 1
    try:
        anyio.run(_serve, root, info, launcher, daemon)
        code = 0
    except RaiderError as error:
        log.error(error)
    except BaseException:
        log.exception("the Hall failed")
    launcher.close()
    end_descendants()
    os._exit(code)  # unloading the SDKs would keep the lock for another half second


def _reuse_large_blocks() -> None:
    """glibc maps new pages for a block larger than any freed so far, as each next model request would be."""
    bytes(8 * 2**20)


async def _serve(root: Path, info: HallInfo, launcher: ForkLauncher, daemon: Caller | None) -> None:
    with anyio.open_signal_receiver(*stop_signals()) as signals:
        with gc_paused():
            from hall.server.assembly import run_server

        await run_server(root, info, launcher, daemon, signals)
