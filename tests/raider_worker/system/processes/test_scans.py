"""A scan of the process table after every command would make a large team's cost quadratic."""

import subprocess
import sys

import pytest

from raider_worker.system.portability import PORTABLE

PROGRAM = """
import subprocess, sys
import anyio
from raider_worker.system.processes import adopt_orphans
from raider_worker.system.processes.memory import MemoryGuard, WatchedCommand

adopt_orphans()
guard = MemoryGuard(limit_mb=1)  # so low that a scan is due at the first check
with subprocess.Popen(["true"], start_new_session=True) as command:
    guard.watch(WatchedCommand(), command.pid)
sys.addaudithook(lambda event, details: event == "os.listdir" and details[0] == "/proc" and print("scan"))
anyio.run(guard.run)
"""


@pytest.mark.skipif(PORTABLE, reason="only a subreaper knows without a scan")
def test_a_command_that_left_nothing_is_forgotten_without_a_scan():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60) == ""
