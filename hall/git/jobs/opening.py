"""Creates an agent's worktree, or reopens and repairs an existing one."""

import os
from contextlib import suppress

from hall.git import ports
from hall.git.command import to_utf8
from hall.git.commits.committer import describe_hooks
from hall.git.environment import command_variables, git_variables
from hall.git.ignored_files import mark_start, restore_ignored, saved_files
from hall.git.measuring import bases_of, fork_point
from hall.git.provisioning.provision import provision
from hall.git.repository import Repository
from hall.git.worktree import ManagedWorktree
from hall.protocol.git_jobs import Commands, OpenJob, OpenResult, is_run_worktree
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.worktree import Worktree


def open_worktree(repository: Repository, job: OpenJob) -> OpenResult:
    _check_workspace(repository)
    with repository.lock(job.name):
        worktree = ManagedWorktree(repository, job.name)
        if created := not worktree.exists:
            create_worktree(worktree, job)
        else:
            was_removed = not os.path.lexists(worktree.path / ".git")
            worktree.repair()
            if was_removed:
                worktree.record.gaps, worktree.record.notes = [], []
                provision(worktree, Commands())  # the setup command would undo the agent's changes
                worktree.save()
            worktree.root.mkdir(parents=True, exist_ok=True)
        claimed = worktree.claim_ports()
        opened = Worktree(
            path=str(worktree.path),
            root=str(worktree.root),
            branch=worktree.branch,
            git_dir=str(worktree.git_dir),
            common_dir=str(repository.common_dir),
            checkout=str(repository.checkout),
            variables={**git_variables(worktree), **claimed},
            command_variables=command_variables(worktree, sandboxed=job.commands.sandbox is not None),
            is_clean=created and not (job.commands.setup or saved_files(worktree)),
            notes=[*worktree.record.notes, *describe_hooks(repository, job.target), ports.describe(claimed)],
        )
        head = repository.tip(worktree.branch) if is_run_worktree(job.name) else None
    bases = [*bases_of(repository, job), *filter(None, [job.start])] if head else []
    return OpenResult(opened, created, fork_point(repository, head, bases) if head else "")


def create_worktree(worktree: ManagedWorktree, job: OpenJob) -> None:
    """Undoes everything on failure."""
    repository = worktree.repository
    start = None
    if not repository.tip(worktree.branch):
        # The user may have switched branches while a delivering run was queued.
        start = repository.tip(job.target) if is_run_worktree(job.name) else None
        if job.start and not (start := repository.git.commit_at(job.start)):
            raise RaiderError(f"the run branch starts at {job.start}, which could not be fetched")
        if not (start := start or repository.head_of(job.parent, job.target)):
            raise RaiderError(f"a worktree starts from a commit, and {repository.checkout} has none yet")
        repository.git("update-ref", "-m", "worktree: created", f"refs/heads/{worktree.branch}", start, "")
    try:
        worktree.create(worktree.branch)
        provision(worktree, job.commands)
        mark_start(worktree)
        restore_ignored(worktree)
    except (RaiderError, OSError):
        with suppress(RaiderError, OSError):
            worktree.remove()
            if start:
                repository.delete_branch(worktree.branch, start)
        raise
    worktree.record.disposable = False
    if job.parent:
        worktree.record.detour = ManagedWorktree(repository, job.parent).record.detour
    elif start and not is_run_worktree(job.name) and repository.git.head_ref() != f"refs/heads/{job.target}":
        worktree.record.detour = start
    worktree.save()


def _check_workspace(repository: Repository) -> None:
    for path in (repository.root, repository.common_dir):
        if to_utf8(path) != str(path):
            raise RaiderError(f"worktrees need a path that is valid UTF-8, unlike {to_utf8(path)}")
    if repository.subfolder.parts and repository.git.query("check-ignore", f"./{repository.subfolder}/"):
        raise RaiderError(
            f"the repository at {repository.checkout} ignores {repository.subfolder}, so no work there could "
            "be committed; stop ignoring it, or make it a repository of its own"
        )
