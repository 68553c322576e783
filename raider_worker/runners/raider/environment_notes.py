"""Messages that describe an agent's environment and permissions, and the instructions that it has reached.

These differ between agents and runs, so they stay out of the system prompt, which providers cache and sign.
Each note is journaled, and repeated only when it has changed.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import ClassVar

from raider_worker.permissions.gate import Gate
from raider_worker.permissions.paths import find_repository
from raider_worker.permissions.policy_summary import describe_frozen, describe_policy
from raider_worker.protocol.conversation import Assistant, well_formed
from raider_worker.protocol.markup import element
from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.redaction import redact
from raider_worker.protocol.runners import is_outside
from raider_worker.protocol.tool_calls import ToolError
from raider_worker.runners.raider.reached_instructions import ReachedInstructions
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import MessageRecord
from raider_worker.tools.command_environment import find_venv
from raider_worker.tools.shell.bash import Shell

MAX_CHANGES = 20
MAX_LINE = 200
GIT_TIMEOUT = 5

_GIT_SETTINGS = (
    "color.status=false",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "status.relativePaths=true",
)
_STATUS = ("status", "--short", "--branch", "--no-ahead-behind", "--untracked-files=normal")
# The sandbox shows these as empty, since they may hold keys. Git would report that as a change.
_HIDDEN = (".raider/config.yml", ".raider.yml", ".raider-hall.yml", ".mcp.json")
_BRANCH = re.compile(
    r"^## (?:(?P<unborn>No commits yet on )|(?P<detached>HEAD \())?(?P<name>\S+?)(?:\.\.\.|\s|$)", re.M
)
_CHANGE = re.compile(r"^[ MTADRCU?]{2} .+", re.M)

_GOAL = (
    "Goal: `{}` must exit with 0. When you give your final answer, the Hall runs it on your work and sends "
    "a failure back to you, a limited number of times. Run it yourself first if your permissions allow that."
)
_SHARED_GOAL = (
    "Goal of the whole run: `{}` must exit with 0 in the end. If your task is only a part of the run, "
    "failures that belong to other parts may remain."
)
_ATTENDED = "The user is there, and is asked when a call needs approval."
_WAITS = "Nobody is there to answer a question. A call that needs approval waits until the user responds."
_UNATTENDED = "Nobody is there to approve a call or answer a question: a call that needs approval is refused."


class EnvironmentNotes:
    PARKED: ClassVar[tuple[str, ...]] = ("_environment", "_cache_key")

    def __init__(
        self,
        journal: Journal,
        job: Assignment,
        folder: Path,
        gate: Gate,
        shell: Shell,
        tools: Collection[str],
        extra_notes: Sequence[str] = (),
        *,
        instructions: ReachedInstructions | None = None,
        deliver_notice: Callable[[Callable[[str], None]], None] = lambda _: None,
    ) -> None:
        """`extra_notes` are finished elements, each with a first line of its own."""
        self._extra_notes = extra_notes
        self._instructions = instructions
        self._deliver_notice = deliver_notice
        self._journal = journal
        self._job = job
        self._folder = folder
        self._gate = gate
        self._shell = shell
        self._tools = tools
        self._environment = ""
        self._cache_key: object = None

    async def update(self, *, has_new_task: bool) -> None:
        """Journals the notes that changed. Git is queried at the start and on a new day, task or summary."""
        history = self._journal.history
        if not history.messages or isinstance(history.messages[-1], Assistant):
            return  # the model has answered, or a paused message must be resent unchanged
        today = time.strftime("%Y-%m-%d")
        texts = [(kind, history.messages[index].content) for index, kind in history.kinds.items()]
        cache_key = today, [text for kind, text in texts if kind == "summary"]
        if has_new_task or cache_key != self._cache_key:
            self._cache_key = cache_key
            self._deliver_notice(self._record_undo)
            self._environment = self._note("agent-environment", await self._describe_environment(today))
        sent = {text.partition("\n")[0]: text for kind, text in texts if kind == "environment"}
        permissions = self._note("agent-permissions", self._permissions())
        reached = self._instructions.notes(history) if self._instructions else ()
        others = [redact(note, self._job.fingerprints) for note in (*self._extra_notes, *reached)]
        for note in (self._environment, permissions, *others):
            if note not in sent.values():
                self._journal.write(MessageRecord(role="user", content=note, kind="environment"))

    def _record_undo(self, notice: str) -> None:
        note = self._note("changes-undone", [notice])
        self._journal.write(MessageRecord(role="user", content=note, kind="environment"))

    def _note(self, name: str, lines: list[str]) -> str:
        return element(name, redact(well_formed("\n".join(lines)), self._job.fingerprints))

    def _permissions(self) -> list[str]:
        job, gate = self._job, self._gate
        can_commit = not (job.settings.sandbox and is_outside(job.role.runner))  # its .git is read-only
        policy = gate.with_grants()
        lines = describe_policy(policy, self._tools, isolated=bool(job.worktree), can_commit=can_commit)
        if globs := job.settings.protect:
            lines.append(describe_frozen(globs))
        if sandbox := job.settings.sandbox:
            is_read_only = job.role.read_only_checkout and not job.worktree
            writable = "a private /tmp" if is_read_only else "the workspace and a private /tmp"
            network = "can use the network" if sandbox.network else "have no network"
            lines.append(f"Sandbox: on. Commands can write only {writable}, and {network}.")
        else:
            lines.append("Sandbox: off.")
        waits = job.settings.waits_for_approval
        return [*lines, _ATTENDED if gate.is_attended else _WAITS if waits else _UNATTENDED]

    async def _describe_environment(self, today: str) -> list[str]:
        system = os.uname()
        name = "macOS" if system.sysname == "Darwin" else system.sysname
        lines = [f"Date: {today}", f"Platform: {name} {system.machine}"]
        has_our_shell = "bash" in self._tools and not is_outside(self._job.role.runner)
        if has_our_shell and (venv := find_venv(self._folder, os.environ)):
            lines.append(f"Python environment: {venv.name}, which is active in your commands")
        job = self._job
        if (check := job.settings.merge_check) and (job.depth or job.worktree or "hall_merge" in self._tools):
            lines.append(f"Merge check: `{check}`. A branch is merged only if that passes.")
        if goal := job.settings.until:
            lines.append((_SHARED_GOAL if job.depth else _GOAL).format(goal))
        return [*lines, *await self._repository()]

    async def _repository(self) -> list[str]:
        """Runs git like the agent's own commands, so inside its sandbox if it has one."""
        if not find_repository(self._folder):
            return ["Git: the workspace is not in a repository."]
        if branch_name := self._untouched_branch():  # in a new checkout, `git status` hashes every file
            return _describe_changes(branch_name, [])
        settings = [word for setting in _GIT_SETTINGS for word in ("-c", setting)]
        hidden = [f":(exclude){name}" for name in _HIDDEN if self._job.settings.sandbox]
        command = ["git", "--no-optional-locks", *settings, *_STATUS, "--", ":/", *hidden]
        try:
            status = await self._shell.run(command, timeout=GIT_TIMEOUT)
        except ToolError as error:
            return [f"Git: its state is unknown. {error}"]
        if status.exit_code != 0 or not (branch := _BRANCH.search(status.output)):
            why = "took too long" if status.timed_out else f"failed: {status.output[:MAX_LINE]}"
            return [f"Git: its state is unknown, because `git status` {why}"]
        name = "none (detached HEAD)" if branch["detached"] else branch["name"][:MAX_LINE]
        changes = [line[:MAX_LINE] for line in _CHANGE.findall(status.output)]
        return _describe_changes(name + ", with no commit yet" * bool(branch["unborn"]), changes)

    def _untouched_branch(self) -> str | None:
        """The branch of a clean worktree, unless the model, a hook or a plugin may have changed it since."""
        job = self._job
        may_have_changed = (
            self._environment or job.is_conversation or job.settings.hooks or job.settings.plugins
        )
        return (
            job.worktree.branch if job.worktree and job.worktree.is_clean and not may_have_changed else None
        )


def _describe_changes(branch: str, changes: list[str]) -> list[str]:
    return [
        f"Git branch: {branch}",
        "Uncommitted changes at this point:" + " none" * (not changes),
        *changes[:MAX_CHANGES],
        *["(and more; git status lists them all)"] * (len(changes) > MAX_CHANGES),
    ]
