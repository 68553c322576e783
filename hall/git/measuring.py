"""Finds where a branch's own work begins, how large it is, and where it has landed."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from hall.git.checkout_files import changed_paths
from hall.git.command import to_utf8
from hall.git.repository import Repository
from hall.protocol.git_jobs import Job, MergeJob, MergeResult, Size, branch_of, is_run_worktree
from raider_worker.protocol.policy import Policy

_MAX_REFLOG = 1000
_MAX_GUARDED = 50


def bases_of(repository: Repository, job: Job) -> list[str]:
    """The known commits of a run branch's base. None of them is the run's own work."""
    found = [*filter(None, [repository.tip(job.target), *map(repository.git.commit_at, job.bases)])]
    return found or [*filter(None, [repository.git.commit_at("HEAD")])]


def fork_point(repository: Repository, head: str, others: list[str]) -> str:
    """The newest commit that `head` shares with one of `others`, or "" if there is none."""
    return (repository.git.query("merge-base", head, *others) if others else "") or ""


def measure(repository: Repository, base: str, head: str) -> Size:
    git = repository.git
    commits = int(git("rev-list", "--count", "--no-merges", head, "--not", *filter(None, [base]), "--"))
    old = base or git("hash-object", "-t", "tree", "--stdin", stdin="")
    rows = [
        line.split("\t")
        for line in git("diff-tree", "-r", "-M", "--numstat", old, head, "--").split("\n")
        if line
    ]
    insertions, deletions = (sum(int(row[side]) for row in rows if row[side] != "-") for side in (0, 1))
    return Size(commits, len(rows), insertions, deletions)


def guarded_changes(repository: Repository, policy: Policy, base: str, head: str) -> list[str]:
    from hall.git.guarded_files import guarded_paths  # slow to import, and most jobs do not need it

    changed = changed_paths(repository.git, base, head) if base else ()
    return [*map(to_utf8, guarded_paths(repository, policy, changed)[:_MAX_GUARDED])]


def with_landing(repository: Repository, job: MergeJob, result: MergeResult) -> MergeResult:
    """If nothing was left to merge, an earlier job may have merged it just before its Hall died."""
    if result.status != "merged":
        return result
    before, after = (result.before, result.after) if result.before else _last_merge(repository, job)
    size = measure(repository, before, after) if after and is_run_worktree(job.name) else Size()
    return replace(result, before=before, after=after, size=size)


def landing_reason(landed: Mapping[str, MergeResult]) -> str:
    """The target's reflog entry, which `_last_merge` reads. Each branch but the last has its own end."""
    *ahead, last = landed
    return "merge " + " ".join(
        [*(f"{branch_of(name)}:{landed[name].after}" for name in ahead), branch_of(last)]
    )


def _last_merge(repository: Repository, job: MergeJob) -> tuple[str, str]:
    options = ("--walk-reflogs", "--no-show-signature", f"--max-count={_MAX_REFLOG}", "--format=%H %gs")
    log = repository.git.query("log", *options, f"refs/heads/{job.target}", "--") or ""
    entry = rf"(?:^merge|:(\w+)) {re.escape(branch_of(job.name))}(?::(\w+) |$)"
    for number, (after, _, reason) in enumerate(line.partition(" ") for line in log.split("\n")):
        if (found := re.search(entry, reason)) and reason.startswith("merge "):
            before = found[1] or repository.git.commit_at(f"refs/heads/{job.target}@{{{number + 1}}}")
            after = found[2] or after
            is_still_there = not repository.count(after, repository.tip(job.target))
            return (before, after) if before and is_still_there else ("", "")
    return "", ""
