"""Prints the text, tables and JSON of commands other than runs."""

import json
import signal
import sys
from collections.abc import Sequence
from typing import Any

import msgspec

from hall.surfaces.terminal.base import write_stderr
from hall.views.text import one_line, printable
from raider_worker.protocol.errors import label_of


def write(text: str) -> None:
    """Prints a line. Exits by SIGPIPE if the reader has closed the pipe."""
    try:
        sys.stdout.buffer.write(printable(text).encode() + b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        from hall.surfaces.terminal.signals import exit_by_signal

        exit_by_signal(signal.SIGPIPE)


def write_json(**fields: Any) -> None:
    write(json.dumps({"version": 1, **fields}, indent=2, sort_keys=True, default=msgspec.to_builtins))


def write_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [["-" if cell is None else one_line(str(cell), 100) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    write("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def warn(message: str) -> None:
    write_stderr(f"{label_of(message)}: {one_line(message)}")
