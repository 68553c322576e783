"""Lays out `hall report` so that it fits one screen."""

import re
import sys
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from hall.protocol.answers import without_subject
from hall.protocol.report import Mission, Need, Report, Total
from hall.views.best_of import attempt_lines, attempt_steps
from hall.views.delivery import delivery_label, delivery_lines, delivery_summary
from hall.views.goal import goal_line
from hall.views.next_steps import delivery_steps
from hall.views.notices import UNCOUNTED, describe_end, first_line
from hall.views.text import (
    cost_cell,
    counted,
    describe_cost,
    format_cost,
    format_since,
    format_tokens,
    one_line,
)
from hall.views.tree_state import END_STATES
from raider_worker.protocol.cost import Cost

# A line of its own says the most about the first of these.
_STATUSES = ("failed", "completed", "cancelled", "running", "interrupted", "waiting", "queued")
_HINT = "This is shortened; `hall report --all` has every line."
_LONGEST = 1000
_MAX_COLUMN = 28  # a longer command gets its own line


def report_lines(report: Report, width: int, height: int | None) -> list[str]:
    """To fit `height`, similar needs share a line, details are left out, and then missions share lines."""
    missions, total = report.missions, report.total
    room = height - 6 if height else sys.maxsize  # less the headings, the hint and the total
    needs = _fewer_needs(report.needs_you, max(room * 2 // 3, room - len(missions)))
    first = list(_need_lines(needs, width if height else _LONGEST))
    room -= len(first)
    rows = whole = _detailed(missions, width, brief=False)
    if len(rows) > room:
        rows = _detailed(missions, width, brief=True)
    if len(rows) > room:
        rows = _fewer_missions(missions, width, room)
    counts = f"{counted(total.calls, 'model call')}, {format_tokens(total.tokens)} tokens"
    lines = [
        "Needs you:" if needs else "Nothing needs you.",
        *first,
        "",
        one_line(_heading(report), width),
        *rows,
        *[_HINT] * (len(needs) < len(report.needs_you) or rows is not whole),
        "",
        f"Total: {describe_total(total)}" + f" ({counts})" * bool(total.calls or total.cost_usd == 0),
    ]
    return [*lines, UNCOUNTED][:height]  # that one only if it fits


def describe_total(total: Total, limit: str = "") -> str:
    cost = Cost.of(total)
    if limit and cost.reported:  # which the limit does not count
        counted_part = Cost(round(cost.known - cost.reported, 8), is_partial=total.unpriced_calls > 0)
        text = describe_cost(counted_part, "an unknown amount") + limit
        text += f", plus {format_cost(cost.reported)} reported"
    else:
        text = describe_cost(cost, "an unknown amount") + limit
    if total.unpriced_calls:
        text += f", with no price for {counted(total.unpriced_calls, 'call')}"
    if silent := total.silent_agents:
        text += f", with no cost reported by {counted(silent, 'outside agent')}"
    if total.unconfirmed_cost_usd:
        text += f", and about {format_cost(total.unconfirmed_cost_usd)} for calls that a crash cut off"
    return text


def _heading(report: Report) -> str:
    heading = f"{counted(len(report.missions), 'mission')} {format_since(report.since, time.time())}"
    if states := Counter(mission.status for mission in report.missions).most_common():
        return f"{heading}: " + ", ".join(f"{count} {state}" for state, count in states)
    return heading + f"; a longer --since shows {report.older_missions:,} more" * bool(report.older_missions)


def _need_lines(needs: Sequence[Need], width: int) -> Iterator[str]:
    """The command comes first, so that it is never cut and nothing that a model wrote precedes it."""
    column = max((len(need.command) for need in needs if _fits_one_line(need)), default=0)
    for need in needs:
        if _fits_one_line(need):
            yield f"  {need.command:{column}}  {_with_whole_url(need.message, width - column - 4)}"
        elif need.command.startswith("hall "):
            yield from (f"  {need.command}", f"    {_with_whole_url(need.message, width - 4)}")
        else:
            yield f"  {one_line(need.message, width - 2)}"
            yield f"    to go on now, {need.command}"


def _with_whole_url(text: str, width: int) -> str:
    """A line may be too long rather than lose a part of its first URL, unless that is far from its start."""
    line = one_line(text, _LONGEST)
    url = re.search(r"https?://\S+", line)
    return one_line(text, max(width, url.end() + 1) if url and url.end() < 3 * width else width)


def _fits_one_line(need: Need) -> bool:
    return need.command.startswith("hall ") and len(need.command) <= _MAX_COLUMN


def _fewer_needs(needs: list[Need], room: int) -> list[Need]:
    """Joins the largest groups first: those with one reason, then those of one kind."""
    keys: list[Callable[[Need], object]] = [lambda need: (need.kind, need.reason), lambda need: need.kind]
    groups = [[need] for need in needs]
    for key in keys:
        for shared, _ in Counter(key(group[0]) for group in groups).most_common():
            if sum(1 if _fits_one_line(group[0]) else 2 for group in groups) <= room:
                break
            first, *rest = (group for group in groups if key(group[0]) == shared)
            first += [need for group in rest for need in group]
            groups = [group for group in groups if group is first or key(group[0]) != shared]
    return [_joined(group) for group in groups]


def _joined(group: list[Need]) -> Need:
    first, *rest = group
    if not rest:
        return first
    plural = {"branch": "branches", "delivery": "deliveries"}.get(first.kind, f"{first.kind}s")
    return Need(first.kind, [], None, f"first of {len(group)} {plural}: {first.message}", first.command)


def _detailed(missions: Sequence[Mission], width: int, *, brief: bool) -> list[str]:
    """A `brief` mission has one line for each kind of detail, and none for its answer."""
    lines = []
    for mission, title in zip(missions, _rows(missions, width, with_facts=False), strict=True):
        changes, wait, earlier = mission.changes, mission.waits_for, mission.earlier_cost_usd
        delivery = mission.delivery if mission.status in END_STATES else None
        work = delivery_lines(delivery) if delivery else []
        steps = [*delivery_steps(mission.id, delivery).values()] if delivery and not brief else []
        tried = mission.best_of if not brief else None
        if tried and delivery:
            work, steps = (
                work * bool(tried.winner),
                [*steps, *attempt_steps(mission.id, tried, delivery).values()],
            )
        details = {
            "answer": [answer] if not brief and (answer := without_subject(mission.response or "")) else [],
            "error": _folded(mission.error, width - 13) if mission.error and not brief else [],
            "goal": [goal_line(mission.goal)] if mission.goal else [],
            "waits": [wait.message] if wait and not brief else [],
            "refused": [f"{call.tool} {call.subject}" for call in mission.denied],
            "problem": [f"{concern.name}: {concern.message}" for concern in mission.concerns],
            "merged": [f"{commit.id[:10]} {commit.subject}" for commit in changes.commits],
            "kept": [] if delivery and changes.branches == [delivery.branch] else changes.branches,
            "edited": changes.files if brief else _wrapped(changes.files, width - 13),
            "tried": [part for line in attempt_lines(tried) for part in _folded(line, width - 13)]
            if tried
            else [],
            "earlier": [f"{format_cost(earlier)} more"] if earlier else [],
            "work": [delivery_summary(delivery)] if brief and delivery else work,
            "next": _wrapped(steps, width - 13),
        }
        lines.append(title)
        for label, texts in details.items():
            shown = [f"({len(texts)}) {', '.join(texts)}"] if brief and texts[1:] else texts
            lines += [f"    {label + ':':9}{_with_whole_url(text, width - 13)}" for text in shown]
    return lines


def _folded(text: str, width: int) -> list[str]:
    """An error often ends with its cause, which one line would cut off."""
    return textwrap.wrap(one_line(text, _LONGEST), max(width, 20), max_lines=4, placeholder=" …")


def _wrapped(names: Sequence[str], width: int) -> list[str]:
    lines: list[str] = []
    for name in names:
        if lines and len(lines[-1]) + len(name) + 2 <= width:
            lines[-1] += f", {name}"
        else:
            lines.append(name)
    return lines


def _fewer_missions(missions: list[Mission], width: int, room: int) -> list[str]:
    """One line for each, as far as they fit. The rest are summed up by status."""
    ranked = sorted(
        missions, key=lambda m: (_STATUSES.index(m.status), not (m.denied or m.concerns), -m.started)
    )
    shown = min(len(ranked), room)
    while shown and shown + len({mission.status for mission in ranked[shown:]}) > room:
        shown -= 1
    rest = defaultdict[str, list[Mission]](list)
    for mission in ranked[shown:]:
        rest[mission.status if shown else "missions"].append(mission)
    listed = sorted(ranked[:shown], key=lambda mission: mission.started)
    lines = list(_rows(listed, width, with_facts=True))
    for status, group in rest.items():
        cost = describe_cost(Cost.total(map(Cost.of, group)))
        lines.append(
            "  " + one_line(", ".join([f"and {len(group)} {status}", cost, *_facts(group)]), width - 2)
        )
    return lines


def _rows(missions: Sequence[Mission], width: int, *, with_facts: bool) -> Iterator[str]:
    column = max((len(mission.id) for mission in missions), default=0)
    for mission in missions:
        end, cost = describe_end(mission.status, mission.reason), cost_cell(Cost.of(mission), "unknown")
        start = f"  {mission.id:{column}}  {cost:>8}  {end:9}  "
        facts = f" [{', '.join(found)}]" if with_facts and (found := _facts([mission])) else ""
        task = one_line(first_line(mission.task), max(width - len(start) - len(facts), 16))
        yield start + one_line(task + facts, width - len(start))


def _facts(missions: Sequence[Mission]) -> list[str]:
    counts = {
        "refused": sum(len(mission.denied) for mission in missions),
        "merged": sum(len(mission.changes.commits) for mission in missions),
        "kept": sum(len(mission.changes.branches) for mission in missions),
        "edited": sum(len(mission.changes.files) for mission in missions),
    }
    problems = sum(len(mission.concerns) for mission in missions)
    facts = [f"{count:,} {what}" for what, count in counts.items() if count]
    labels = Counter(delivery_label(m.delivery) for m in missions if m.delivery and m.status in END_STATES)
    facts[:0] = (f"{count:,} {label}" if missions[1:] else label for label, count in labels.items())
    return [*facts, counted(problems, "problem")] if problems else facts
