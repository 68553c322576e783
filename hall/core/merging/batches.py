"""Chooses the merges that share a check, and narrows a failed check down to one of them.

A batch is merged in the queue's order, each branch on top of the one before. If its check fails, all its
members are suspects, and the first half of them is checked next: it lands, or it becomes the new suspects.
The last suspect is tried alone. Its files are then the ones that failed, so the job needs no further check.
"""

from collections.abc import Sequence

from hall.core.merging import reviews
from hall.core.records import Merge
from hall.protocol.git_jobs import MergeResult

MAX_FAILED_BATCHES = 3  # after that, so many branches are bad that one check each is cheaper


def choose(waiting: Sequence[Merge]) -> list[Merge]:
    """The first merge, and those of the others that are checked with it."""
    first = waiting[0]
    if first.suspected_of:
        suspects = [each for each in waiting if each.suspected_of is first.suspected_of]
        return suspects[: max(len(suspects) // 2, 1)]
    if _goes_alone(first):
        return [first]
    others = [each for each in waiting[1:] if _has_same_check(first, each) and not _goes_alone(each)]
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


def _has_same_check(one: Merge, other: Merge) -> bool:
    """Another tree has its own environment, sandbox and frozen files."""
    is_same_tree = one.author.tree is other.author.tree
    return is_same_tree and (one.target, one.commands) == (other.target, other.commands)


def _goes_alone(merge: Merge) -> bool:
    if merge.delivers or reviews.fix_base(merge) or not (merge.commands.check or merge.commands.setup):
        return True  # it needs a verdict of its own, or there is no check to share
    on_target = merge.author.tree.target_check
    is_target_broken = on_target and on_target.is_failing and on_target.command == merge.commands.check
    has_failed = merge.author.own_branch.failed_trees or merge.failed_batches >= MAX_FAILED_BATCHES
    return bool(is_target_broken or has_failed or merge.suspected_of)
