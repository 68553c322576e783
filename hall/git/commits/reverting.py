"""Makes the commit that takes back merges. It does not move a branch."""

from collections.abc import Sequence

from hall.git.command import GitError, list_paths
from hall.git.commits.accepting import HookError, commit_staged
from hall.git.repository import Repository
from hall.git.target import RefusedError
from hall.git.worktree import scratch_at
from hall.protocol.git_jobs import RevertJob, RevertResult

_MAX_LISTED = 50


def revert_commit(repository: Repository, job: RevertJob) -> RevertResult:
    for _, after in job.landed:
        if not repository.git.commit_at(after):
            raise RefusedError(f"the commit {after[:12]} that landed is no longer in the repository")
    with scratch_at(repository, job.tip) as scratch:
        git = scratch.git.using(repository.identity)
        for before, after in reversed(job.landed):
            whole = git("commit-tree", "-p", before, "-m", "Landed", f"{after}^{{tree}}")
            try:
                git("revert", "--no-commit", whole)
            except GitError:
                if not (entries := git.entries("ls-files", "--unmerged")):
                    raise
                paths = list_paths(entry.partition("\t")[2] for entry in entries)
                raise RefusedError(f"undoing it would lose later commits' changes to {paths}") from None
        git("revert", "--quit")
        if git("write-tree") == git("rev-parse", "HEAD^{tree}"):
            return RevertResult()
        message = _message(repository, job.landed, job.message)
        try:
            return RevertResult(commit_staged(scratch, message, job.commands, job.target or ""))
        except HookError as error:
            if error.of_message:
                raise RefusedError(
                    f"{error}\nGive another message with `hall undo ID --message TEXT`."
                ) from None
            raise


def _message(repository: Repository, landed: Sequence[tuple[str, str]], subject: str) -> str:
    """By default git's own wording for a revert, which tools for messages and changelogs recognize."""
    options = ("--no-merges", "--no-show-signature", "--reverse", "--format=%H %s")
    logs = (repository.git.entries("log", *options, f"{before}..{after}", "--") for before, after in landed)
    commits = [entry.partition(" ") for log in logs for entry in log]
    more = f" and {len(commits) - 1} more" if len(commits) > 1 else ""
    subject = subject or (f'Revert "{commits[0][2]}"{more}' if commits else "Revert a merge")
    return "\n".join([subject, "", *(f"This reverts commit {each[0]}." for each in commits[:_MAX_LISTED])])
