"""Git jobs, which the Hall runs in a child process. Each docstring names the result.

An interrupted job can safely be run again.
"""

import re
import textwrap
import unicodedata
from typing import Literal

from msgspec import Struct

from raider_worker.protocol.policy import Policy
from raider_worker.protocol.redaction import SecretFingerprint
from raider_worker.protocol.rows import Commit as Commit
from raider_worker.protocol.settings import Sandbox
from raider_worker.protocol.worktree import Worktree

# Only a CheckJob is `ready`. A `postponed` branch of a batch has no verdict yet, and stays in the queue.
MergeStatus = Literal["merged", "conflict", "check_failed", "refused", "ready", "needs_review", "postponed"]

FROZEN = "frozen files"  # the first words of each refusal under `--protect`


class Commands(Struct, frozen=True, kw_only=True):
    """The user's bash commands. They run in the workspace's directory inside a worktree."""

    setup: str = ""
    setup_inputs: tuple[str, ...] = ()  # the globs of the files that it reads
    check: str = ""
    timeout: float = 1800  # for each
    memory_mb: int | None = None  # as `max_command_memory_mb`
    sandbox: Sandbox | None = None
    fingerprints: list[SecretFingerprint] = []  # to redact keys in saved output
    protect: tuple[str, ...] = ()  # the globs of the frozen files


class Size(Struct, frozen=True):
    commits: int = 0  # without merge commits
    files: int = 0
    insertions: int = 0
    deletions: int = 0


class Job(Struct, frozen=True, kw_only=True, tag=True):
    name: str  # of the worktree; its folder and its branch follow from it
    parent: str | None = None  # the name of the worktree that it starts from, if not the user's checkout
    target: str | None = None  # the branch that its tree merges onto
    message: str = ""  # for a commit of what is uncommitted: a title or an `answers.SUBJECT` line, and a body
    bases: list[str] = []  # for a run branch: commits of its base, which the target may lack


class OpenJob(Job, frozen=True, kw_only=True):
    """-> OpenResult. Creates the worktree, or repairs what is left of it."""

    commands: Commands = Commands()
    start: str = ""  # the ref at which a new run branch starts, if not at the target


class CloseJob(Job, frozen=True, kw_only=True):
    """-> CloseResult. Commits its changes, and removes it if git proves that nothing would be lost."""

    pushed: str = ""  # the last commit of a pull request that has ended, which need not be kept
    discard: bool = False  # remove it with all its work
    policy: Policy = Policy()  # says which of a run branch's files are guarded


class UpdateJob(Job, frozen=True, kw_only=True):
    """-> UpdateResult. Merges the target into the worktree."""


class MergeJob(Job, frozen=True, kw_only=True):
    """-> MergeResult. Merges its branch and then those `behind` it, and checks them together."""

    behind: "list[MergeJob]" = []  # they share its target and its commands, and have no `goal` or `fix_base`
    suspected_of: "MergeResult | None" = None  # an earlier batch's failure, which stands for the same files
    commands: Commands = Commands()
    head: str = ""  # where the branch was last seen, in case it is gone
    in_use: bool = False  # its author is running, so the worktree is kept and updated
    send_back: bool = False  # after a conflict or a failed check, merge the target into it for a fix
    failed_trees: list[str] = []  # git trees that have failed these commands, and are not checked again
    sent_back_as: str = ""  # the fingerprint of its work when it was last sent back
    fix_base: str = ""  # a branch that has changed since this commit is checked, but not merged
    reviewed: str = ""  # the branch's head when another agent read it
    policy: Policy = Policy()  # says which files are guarded
    may_change_guarded: bool = False
    tidy: bool = False  # its tree delivers, so no merge, work-in-progress or bookkeeping commit lands
    goal: str = ""  # a command that must pass too, after the check


class CheckJob(Job, frozen=True, kw_only=True):
    """-> MergeResult. Prepares a run branch's commits for delivery, and checks the branch as it is."""

    commands: Commands = Commands()
    pushed: str = ""  # a commit that must not be rewritten
    failed_trees: list[str] = []  # these four are as in MergeJob
    goal: str = ""
    policy: Policy = Policy()
    sent_back_as: str = ""


class TargetCheckJob(Job, frozen=True, kw_only=True):
    """-> TargetCheckResult. Runs the commands on the unchanged target. `name` is the tree's id."""

    commands: Commands = Commands()


class GoalJob(Job, frozen=True, kw_only=True):
    """-> GoalResult. Checks the branch as it is, or `in_place` the workspace, with the tree as `name`."""

    commands: Commands = Commands()
    goal: str = ""  # without one, only the files of `protect` are checked
    in_place: bool = False
    start: str = ""  # what is checked if the branch is gone; by default, where it would start again


class RevertJob(Job, frozen=True, kw_only=True):
    """-> RevertResult. Makes a child of `tip` without what has landed, and moves no branch.

    `message` replaces the commit's subject.
    """

    commands: Commands = Commands()
    tip: str
    landed: list[tuple[str, str]]  # the target before and after each merge


class RecoveryJob(Job, frozen=True, kw_only=True):
    """-> RecoveryResult. Finishes or rolls back each checkout update that a killed job left half done."""

    commit: str = ""  # that the killed job was about to move the target to


AnyJob = (
    OpenJob | CloseJob | UpdateJob | MergeJob | CheckJob | TargetCheckJob | GoalJob | RevertJob | RecoveryJob
)


class OpenResult(Struct, frozen=True):
    worktree: Worktree
    created: bool
    base: str = ""  # of a run branch: the commit from which it has diverged


class CloseResult(Struct, frozen=True, kw_only=True):
    removed: bool = False  # with its branch
    head: str = ""
    base: str = ""  # the commit from which `head` has diverged
    size: Size = Size()  # of a run branch
    guarded_files: list[str] = []  # the first 50 that a run branch changes
    commits: int = 0  # that neither the target nor its parent has
    files: list[str] = []  # the first 50 that those change
    keep_reason: str = ""  # why git cannot prove that the branch has all its work
    saved: str = ""  # the folder that holds the ignored files that its agent wrote, if there are any
    saved_files: list[str] = []  # the first 50 of those, relative to that folder


class UpdateResult(Struct, frozen=True):
    changed: bool
    conflicts: list[str] = []  # files that now hold markers


class MergeResult(Struct, frozen=True, kw_only=True):
    status: MergeStatus
    detail: str = ""  # why it was refused, or the output of the command that failed
    files: list[str] = []  # in conflict
    guarded: str = ""  # lists the files that it changes and that need the user's approval
    # The target before and after the branch's last merge, which may be an earlier job's. For a CheckJob,
    # the start and the head of the branch.
    before: str = ""
    after: str = ""
    size: Size = Size()  # between those, for a run branch
    guarded_files: list[str] = []  # of a CheckJob: the first 50 that change between those
    head: str = ""  # of the target afterwards
    commits: list[Commit] = []  # the newest 50, without merge commits; none if the target had them all
    removed: bool = False  # the worktree and its branch
    updated: list[str] = []  # the files that changed in the worktree as it was prepared for a fix
    prepare_error: str = ""  # why the worktree could not be prepared for a fix
    tree: str = ""  # the git tree that failed the check
    goal: Literal["passed", "failed"] | None = None  # None: the job has not run it
    frozen: bool = False  # it has changed frozen files, which `detail` names
    put_back: str = ""  # lists the frozen files that its commits had changed and then restored
    by_hook: bool = False  # a commit hook refused it, and not the check
    advice: str = ""  # how its author can answer that refusal
    as_reviewed: bool = False  # it makes the same changes as the reviewed commit
    repeated: bool = False  # that tree had failed before, so the check was not run
    unchanged: bool = False  # its author has changed nothing since it was sent back
    sent_back_as: str = ""  # the fingerprint of its work, once the worktree is ready for its author
    checked_with: int = 0  # how many other branches landed with it, after one check of them all
    suspected: bool = False  # it is postponed because its batch has failed, as `tree` and `detail` may show
    behind: "list[MergeResult]" = []  # for each of the job's `behind`


POSTPONED = MergeResult(status="postponed")


class RevertResult(Struct, frozen=True):
    commit: str = ""  # empty if nothing was left to revert


class RecoveryResult(Struct, frozen=True):
    notes: list[str] = []  # for the user: what was rolled back, and what could not be
    merged: bool = False  # the target has the commit


class TargetCheckResult(Struct, frozen=True, kw_only=True):
    status: Literal["passed", "failed", "not_run"]
    commit: str = ""
    detail: str = ""  # the output of the check that failed, or why it could not be run


class GoalResult(Struct, frozen=True, kw_only=True):
    status: Literal["passed", "failed", "not_run"]
    detail: str = ""  # as in TargetCheckResult


_LONGEST_SLUG = 40
_RUN = "raider_"  # no other agent's worktree has an underscore
_RUN_BRANCH = "raider/"


def worktree_name(agent_name: str | None, agent_id: str) -> str:
    plain = unicodedata.normalize("NFKD", agent_name or "").encode("ascii", "ignore").decode()
    slug = "-".join(re.findall("[a-z0-9]+", plain.lower()))[:_LONGEST_SLUG].rstrip("-")
    return f"{slug or 'agent'}-{agent_id}"


def run_worktree_name(task: str, lead_id: str) -> str:
    """The name of a delivering lead's worktree, whose branch is the run branch."""
    words = textwrap.wrap(task.strip().partition("\n")[0], _LONGEST_SLUG)
    return _RUN + worktree_name(words[0] if words else None, lead_id)


def is_run_worktree(name: str) -> bool:
    return name.startswith(_RUN)


def run_worktree_of(branch: str) -> str | None:
    is_run_branch = re.fullmatch(f"{_RUN_BRANCH}[a-z0-9-]+", branch)
    return _RUN + branch.removeprefix(_RUN_BRANCH) if is_run_branch else None


def branch_of(name: str) -> str:
    return _RUN_BRANCH + name.removeprefix(_RUN) if is_run_worktree(name) else f"worktree-{name}"
