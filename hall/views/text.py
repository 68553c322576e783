"""Formats untrusted text and numbers for a terminal."""

import os
import re
import time
import unicodedata
from pathlib import Path

from raider_worker.protocol.cost import Cost
from raider_worker.protocol.runners import is_outside

# Control characters but tab and newline, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

# Combining marks take no cell, so a width alone would not bound a line's length.
_MAX_CHARACTERS_PER_CELL = 4


def printable(text: str) -> str:
    """Escapes control characters, as in `\\x1b`, except newlines and tabs."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Returns one printable line, truncated to `width` terminal cells."""
    line = " ".join(text.split())
    if width is None:
        return printable(line)
    if width <= 0:
        return ""
    longest = width * _MAX_CHARACTERS_PER_CELL
    line = printable(line[: longest + 1])
    used = cut = 0
    for index, character in enumerate(line):
        used += _cells(character)
        if used > width or index >= longest:
            return line[:cut].rstrip() + "…"
        if used < width:
            cut = index + 1
    return line


def _cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def short_path(path: str | Path, root: Path) -> str:
    for folder, prefix in ((root, ""), (Path.home(), "~/")):
        if Path(path).is_relative_to(folder):
            return f"{prefix}{Path(path).relative_to(folder)}"
    return str(path)


def without_briefing(task: str) -> str:
    return (task.partition("\n# Original task\n\n")[2] if task.startswith("# Briefing") else "") or task


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_tokens(tokens: int) -> str:
    """`950`, `12.3k`, `1.2M`."""
    if tokens < 1000:
        return str(tokens)
    return f"{tokens / 1e3:.1f}k" if tokens < 999_950 else f"{tokens / 1e6:.1f}M"


def format_cost(usd: float | None, unknown: str = "cost unknown") -> str:
    """`$1.50`, `$0.0042`. A nonzero cost never rounds to zero."""
    if usd is None:
        return unknown
    if usd == 0 or usd >= 0.00995:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.0001 else "<$0.0001"


def describe_cost(cost: Cost, unknown: str = "cost unknown") -> str:
    """`$1.50`, `$1.50 (reported)`, `over $1.50 ($0.20 reported)`."""
    if cost.is_partial and not cost.known:
        return unknown
    text = "over " * cost.is_partial + format_cost(cost.known)
    if not cost.reported:
        return text
    part = "" if round(cost.known - cost.reported, 8) == 0 else f"{format_cost(cost.reported)} "
    return f"{text} ({part}reported)"


def describe_spend(tokens: int, cost: Cost) -> list[str]:
    """Leaves out a count of zero that only means that an outside program has reported none."""
    counts = [f"{format_tokens(tokens)} tokens"] if tokens or cost.usd == 0 else []
    return [*counts, describe_cost(cost)]


def cost_cell(cost: Cost, unknown: str = "$?") -> str:
    """For a narrow column: `~` marks a cost with a reported part, and `+` one with an unknown part."""
    if cost.is_partial and not cost.known:
        return unknown
    return "~" * bool(cost.reported) + format_cost(cost.known) + "+" * cost.is_partial


def model_label(runner: str, engine: str, model: str) -> str:
    """`anthropic/claude-haiku-5-5`, or for an outside agent `claude/opus` or just `claude`."""
    return "/".join(filter(None, [runner if is_outside(runner) else engine, model]))


def format_wait(seconds: float, reason: str) -> str:
    """A call that queues behind others has no known wait."""
    return f"waits {format_duration(seconds)}: {reason}" if seconds > 0 else f"held up: {reason}"


def format_since(since: float, now: float) -> str:
    """`since 02:14 (3h05m)`."""
    clock = time.strftime("%H:%M" if now - since < 86_400 else "%Y-%m-%d %H:%M", time.localtime(since))
    return f"since {clock} ({format_duration(now - since)})"


def format_duration(seconds: float) -> str:
    """`4.2s`, `3m07s`, `2h05m`."""
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def is_dumb_terminal() -> bool:
    return os.environ.get("TERM", "").lower() in ("dumb", "unknown")


def group_label(group: str | None) -> str:
    """Short enough to leave room for the name after it."""
    return one_line(group or "", 32)


def name_affixes(group: str, is_workflow: bool) -> tuple[str, str]:
    """What a row shows before and after an agent's name."""
    return f"[{group}] " if group else "", " (workflow)" if is_workflow else ""
