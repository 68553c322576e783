"""Chooses the merges that share a check, and narrows a failed check down to one of them.

A batch is merged in the queue's order, each branch on top of the one before. If its check fails, all its
members are suspects, and the first half of them is checked next: it lands, or it becomes the new suspects.
The last suspect is tried alone. Its files are then the ones that failed, so the job needs no further check.
"""

from collections.abc import Callable, Sequence

from hall.core.merging import reviews
from hall.core.records import Merge
from hall.protocol.git_jobs import MergeResult

MAX_FAILED_BATCHES = 3  # after that, so many branches are bad that one check each is cheaper


def choose(waiting: Sequence[Merge], environment_of: Callable[[str], object]) -> list[Merge]:
    """The first merge, and those of the others that are checked with it."""
    first = waiting[0]
    if first.suspected_of:
        suspects = [each for each in waiting if each.suspected_of is first.suspected_of]
        return suspects[: max(len(suspects) // 2, 1)]
    if _goes_alone(first):
        return [first]
    check = _check_of(first, environment_of)
    others = [
        each for each in waiting[1:] if not _goes_alone(each) and _check_of(each, environment_of) == check
    ]
    return [first, *others][: first.author.tree.settings.limits.max_merge_batch]


def narrow(waiting: Sequence[Merge], results: dict[Merge, MergeResult]) -> None:
    """Updates the suspects with the results of a batch. `waiting` includes its members."""
    first = next(iter(results))
    earlier, suspects = first.suspected_of, [each for each in results if results[each].suspected]
    if earlier and (suspects or any(result.status == "check_failed" for result in results.values())):
        for merge in (each for each in waiting if each.suspected_of is earlier):
            merge.suspected_of = None  # the failure is explained without it
    for merge in suspects:
        merge.suspected_of = results[suspects[0]]
        merge.failed_batches += not earlier


def needs_own_verdict(merge: Merge) -> bool:
    """A branch that is held or published, or has a goal, must not pass because of another's changes."""
    return bool(merge.goal) or not merge.lands


def _check_of(merge: Merge, environment_of: Callable[[str], object]) -> tuple[object, ...]:
    """All that a batch takes from its first member, and that must therefore be equal for the others."""
    tree = merge.author.tree
    protect, size = tree.settings.protect, tree.settings.limits.max_merge_batch
    return merge.target, merge.commands, protect, size, environment_of(tree.id)


def _goes_alone(merge: Merge) -> bool:
    has_check = merge.commands.check or merge.commands.setup
    if needs_own_verdict(merge) or reviews.fix_base(merge) or not has_check:
        return True
    on_target = merge.author.tree.target_check
    is_target_broken = on_target and on_target.is_failing and on_target.command == merge.commands.check
    has_failed = merge.author.own_branch.failed_trees or merge.failed_batches >= MAX_FAILED_BATCHES
    return bool(is_target_broken or has_failed or merge.suspected_of)
