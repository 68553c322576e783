"""The jobs that reach a run's forge. Like git jobs, they run in a child process and can safely be repeated.

Each needs the lead's worktree, `name`, to be open. One that cannot do its work raises RaiderError, with
a message for the user, after it has waited out what it can.
"""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from hall.protocol.git_jobs import Commands, Job
from raider_worker.protocol.forges import ForgeRemote
from raider_worker.protocol.rows import GoalRow


class RemoteJob(Job, frozen=True, kw_only=True):
    forge: ForgeRemote  # `Settings.forge`
    commands: Commands = Commands()
    pushed: str = ""  # the remote branch's last known tip
    token: str = ""  # the server adds it just before the job starts


class RunSummary(Struct, frozen=True, kw_only=True):
    """What a pull request's text is made from, besides the commits."""

    run: str  # the lead's id
    task: str  # the description of its first run
    response: str = ""  # its latest final answer
    issue: int | None = None  # `Submit.issue`
    check: Literal["passed", "failed"] | None = None  # of `commands.check` and the goal; None if none has run
    check_output: str = ""  # if it or the goal failed
    goal: GoalRow | None = None
    has_missed_goal: bool = False  # the goal has failed, and not the check before it
    cost_usd: float | None = None  # of the whole tree so far; None if a price is unknown
    known_cost_usd: float | UnsetType = UNSET
    reported_cost_usd: float | UnsetType = UNSET
    tokens: int = 0
    guarded: list[str] = []  # the protected files that the branch changes
    left: list[str] = []  # a sentence for each concern, open task, unmerged branch and refused call


class PublishJob(RemoteJob, frozen=True, kw_only=True):
    """-> PublishResult. Pushes `head` to the run branch, then opens or updates its one pull request."""

    head: str  # the commit that was checked
    summary: RunSummary


class FetchJob(RemoteJob, frozen=True, kw_only=True):
    """-> FetchResult. Brings in what others have pushed to the branch, then the base if it conflicts."""


class PublishResult(Struct, frozen=True, kw_only=True):
    # Nothing is pushed unless it is "opened". "behind" means that the remote branch has changed:
    # run a FetchJob, then check and publish again.
    state: Literal["opened", "merged", "closed", "behind"]
    number: int = 0
    url: str = ""
    draft: bool = False
    head: str = ""  # the commit that was pushed


class FetchResult(Struct, frozen=True, kw_only=True):
    changed: bool = False
    conflicts: list[str] = []  # files that now hold markers
    note: str = ""  # for the lead; empty if nothing changed
    pushed: str = ""  # the remote branch's tip, which must never be rewritten; empty if there is none
    base: str = ""  # the tip of the remote's base branch
