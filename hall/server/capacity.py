"""Whether the machine has the file descriptors and the memory for another worker."""

import resource
from contextlib import suppress

from raider_worker.system.free_memory import free_memory

RESERVE_BYTES = 256 * 2**20
STEP_MB = 16  # a smaller change in the free memory is not worth an event

_MACOS_MAX_FILES = 10_240  # its hard limit is infinite, but it refuses a soft limit above this
_RESERVED_FILES = 48  # for the store, clients, MCP servers and jobs on worktrees
_FILES_PER_WORKER = 2  # a socket to the worker, and one to its model


def max_workers() -> int:
    """Raises the soft limit on open files first."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft_limit, _MACOS_MAX_FILES) if hard_limit == resource.RLIM_INFINITY else hard_limit
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max((limit * 7 // 8 - _RESERVED_FILES) // _FILES_PER_WORKER, 1)


def spare_mb() -> int:
    """The free memory above the reserve. Negative if memory is short."""
    return (free_memory().available - RESERVE_BYTES) // 2**20
