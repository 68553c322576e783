"""Measures the workers' memory use."""

from collections.abc import Mapping
from contextlib import suppress

import psutil

from raider_worker.protocol.runners import is_outside
from raider_worker.system.portability import PORTABLE
from raider_worker.system.processes.table import snapshot, subtree


def measure(runners: Mapping[int, str]) -> dict[int, int]:
    """Takes each worker's runner by pid. An outside agent counts with its program and all below that."""
    sizes = {pid: size for pid in runners if (size := _size_of(pid))}
    outside = [pid for pid in sizes if is_outside(runners[pid])]
    table = snapshot() if outside else []
    for pid in outside:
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
