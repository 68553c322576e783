"""The files that rules keep out of searches and `@` mentions, which cannot ask for approval."""

import os
from collections.abc import Callable
from pathlib import Path

from raider_worker.permissions.paths import PathPattern, path_context
from raider_worker.permissions.readings import restricted_patterns
from raider_worker.protocol.policy import Policy
from raider_worker.protocol.worktree import Worktree


def hidden_file_filter(policy: Policy, root: Path, worktree: Worktree | None = None) -> Callable[[str], bool]:
    """Returns a predicate on absolute paths. An ask rule without a pattern hides nothing."""
    patterns = _patterns(policy, root, worktree)

    def is_hidden(path: str) -> bool:
        if worktree and path == worktree.checkout:  # a search of a folder above it
            return True
        paths = (path, os.path.realpath(path)) if patterns and os.path.islink(path) else (path,)
        return any(pattern.matches(each) for pattern in patterns for each in paths)

    return is_hidden


def may_hide_below(folder: str, policy: Policy, root: Path, worktree: Worktree | None) -> bool:
    """Judges by the rules alone, so the answer reveals nothing about the files."""
    return any(pattern.may_match_below(folder) for pattern in _patterns(policy, root, worktree))


def _patterns(policy: Policy, root: Path, worktree: Worktree | None) -> list[PathPattern]:
    texts = restricted_patterns("read_file", policy.deny)
    texts += filter(None, restricted_patterns("read_file", policy.ask))
    context = path_context(root, policy.directories, worktree)
    return [PathPattern(text or "//", context, restricts=True) for text in texts]
