"""Measures the workers' memory use."""

from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.table import snapshot, subtree


def measure(pids: Iterable[int], outside: Collection[int] = ()) -> dict[int, int]:
    """The workers of `outside` agents count with their programs, and all that those have started."""
    sizes = {pid: size for pid in pids if (size := _size_of(pid))}
    table = snapshot() if outside else []
    for pid in sizes.keys() & outside:
        below = subtree(table, [one for one in table if one.parent == pid])
        sizes[pid] += sum(_size_of(one.pid) for one in below)
    return sizes


def _size_of(pid: int) -> int:
    """Forked workers share most of their pages, so this is the PSS, where the system has it."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        memory = process.memory_info() if PORTABLE else process.memory_full_info()  # macOS: root only
        return int(getattr(memory, "pss", memory.rss))
    return 0


def format_bytes(size: int) -> str:
    """`4.6M`, `310M`, `1.2G`."""
    if size >= 999.5e6:
        return f"{size / 1e9:.1f}G"
    return f"{size / 1e6:.1f}M" if size < 99.95e6 else f"{size / 1e6:.0f}M"
