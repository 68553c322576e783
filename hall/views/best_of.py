"""Shows the attempts of a `--best-of` run, and how its winner was chosen."""

from hall.views.text import counted, describe_cost, model_label, one_line
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.rows import AttemptRow, BestOfRow, DeliveryRow

_RESULTS = {
    "passed": "passed",
    "failed": "did not pass",
    "unchanged": "changed nothing",
    "unchecked": "not checked",
}
_CHOICES = {
    "check": "is the only one that passed",
    "judge": "is the judge's choice",
    "rule": "is the smallest change that passed",
    "user": "is your choice",
}


def attempt_lines(best_of: BestOfRow) -> list[str]:
    """A table with a line for each attempt, and then the choice."""
    rows = [_cells(attempt, best_of) for attempt in best_of.attempts]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if winner := next((each for each in best_of.attempts if each.id == best_of.winner), None):
        choice = f"{winner.name} {_CHOICES[best_of.chosen_by or 'check']}"
        lines.append(one_line(": ".join(filter(None, [choice, best_of.reason])), 1100))
    return lines


def attempt_steps(lead_id: str, best_of: BestOfRow, delivery: DeliveryRow, where: str = "") -> dict[str, str]:
    """Commands by their purpose. They name the most promising of the attempts that have not won."""
    others = [each for each in best_of.attempts if each.files and each.id != best_of.winner]
    if not others:
        return {}
    other = min(others, key=lambda each: each.result != "passed")
    steps = {"compare": f"hall diff {other.id}{where}"}
    if other.kept and delivery.state != "merged" and not delivery.url:
        steps["prefer"] = f"hall merge {other.id}{where}"
    if other.kept and not best_of.winner:
        steps |= {"revise": f"hall send {lead_id}{where} TEXT", "discard": f"hall reject {lead_id}{where}"}
    return steps


def _cells(attempt: AttemptRow, best_of: BestOfRow) -> list[str]:
    is_plain = attempt.model and all(each.engine == attempt.engine for each in best_of.attempts)
    result = _RESULTS.get(attempt.result) or "unfinished" + f" ({attempt.reason})" * bool(attempt.reason)
    return [
        attempt.id,
        attempt.name,
        one_line(
            attempt.model if is_plain else model_label(attempt.runner, attempt.engine, attempt.model), 50
        ),
        result + ", won" * (attempt.id == best_of.winner),
        f"{counted(attempt.files, 'file')}, +{attempt.insertions:,} -{attempt.deletions:,}",
        describe_cost(Cost.of(attempt)),
    ]
