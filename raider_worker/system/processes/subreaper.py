"""What happens when a parent dies: adopting orphans, and dying with the parent."""

import ctypes
import os
import threading
import time

from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.lineage import extend_lineage

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_GET_CHILD_SUBREAPER = 37

_PARENT_POLL = 0.25

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Makes orphaned descendants ours to end, so that not even a daemon escapes."""
    if PORTABLE:
        extend_lineage()
    else:
        _prctl(PR_SET_CHILD_SUBREAPER, 1)


def adopts_orphans() -> bool:
    """If so, this process has no descendants once it has no children."""
    flag = ctypes.c_int()
    if not PORTABLE:
        _prctl(PR_GET_CHILD_SUBREAPER, ctypes.addressof(flag))
    return bool(flag.value)


def die_with_parent(signal: int, parent: int) -> None:
    """Delivers `signal` when `parent` dies, or at once if it is already dead."""
    if PORTABLE:
        threading.Thread(target=_watch_parent, args=(signal, parent), daemon=True).start()
        return
    _prctl(PR_SET_PDEATHSIG, signal)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal)


def _watch_parent(signal: int, parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL)
    os.kill(os.getpid(), signal)


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")
