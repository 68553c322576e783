"""The bash, bash_output and kill_shell tools."""

import errno
import os
import re
import subprocess
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, ClassVar, Self

import anyio
from msgspec import Meta, Struct

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.markup import escape
from raider_worker.protocol.policy import Rule
from raider_worker.protocol.settings import Sandbox
from raider_worker.protocol.tool_calls import (
    IN_BACKGROUND,
    SHELL_PREFIX,
    STILL_RUNNING,
    Call,
    Result,
    ToolError,
)
from raider_worker.protocol.worktree import Worktree
from raider_worker.system.patterns import Deadline, compile_regex, run_with_deadline
from raider_worker.system.processes import GRACE, Child
from raider_worker.system.processes.memory import MemoryGuard, WatchedCommand
from raider_worker.system.repository import with_git_config
from raider_worker.tools.base import tool
from raider_worker.tools.command_environment import command_environment, with_caches_in
from raider_worker.tools.files.workspace import Workspace
from raider_worker.tools.sandbox.bubblewrap import Bubblewrap
from raider_worker.tools.sandbox.temp_folder import TMP
from raider_worker.tools.shell.commits import NO_HOOKS, classify_commits
from raider_worker.tools.shell.output import KEPT, Output, OutputStore
from raider_worker.tools.shell.process import EndStatus, RunningCommand

TIMEOUT = 120.0
MAX_TIMEOUT = 600.0
OUTPUT_TIMEOUT = 30.0
_GIT_IS_READ_ONLY = re.compile(r"\.lock'?: Read-only file system")

BASH = f"""Runs a command in a fresh bash, in the workspace, with no input, terminal or editor. Variables \
and `cd` do not carry over to the next call. Gives stdout and stderr together; of long output, the first and \
the last {KEPT} characters, and a file that has all of it. A command that outlasts its timeout becomes a \
background shell. You are notified when a background shell ends, but it is killed when you finish: wait \
with bash_output for one whose result you need."""
SANDBOXED = """ Commands run in a sandbox. They can write only {workspace}a private /tmp, which the \
file tools see too; `.git` and the files that configure agents are read-only. What a command starts with \
`&` ends with it."""
COMMITTING = """ To commit, use a command with nothing in it but plain git add, commit -m, rm, mv or \
restore, and parts that only read. It runs no hooks. Git may say that it cannot create packed-refs.lock; \
the commit is still made."""
OFFLINE = " There is no network, and each command has a localhost of its own."
OUTPUT = "Gives a background shell's status, and what it has written since you last asked."
KILL = "Ends a background shell, with the processes in its group."

Seconds = Annotated[float, Meta(ge=0, description=f"In seconds, at most {MAX_TIMEOUT:g}")]


class Bash(Struct):
    command: str
    timeout: Seconds = TIMEOUT
    working_directory: Annotated[str, Meta(description="A folder inside the workspace")] = "."
    run_in_background: Annotated[bool, Meta(description="Return at once with the shell's id")] = False
    description: Annotated[str, Meta(description="What the command does, in a few words")] = ""


class BashOutput(Struct):
    bash_id: str
    filter: Annotated[str, Meta(description="A regular expression; other lines are dropped for good")] = ""
    block: Annotated[bool, Meta(description="Wait until the shell ends or the timeout passes")] = False
    timeout: Seconds = OUTPUT_TIMEOUT


class KillShell(Struct):
    shell_id: str


@dataclass(frozen=True, slots=True)
class ShellEnd:
    id: str
    call_id: str  # the provider's id of the call that started it
    status: EndStatus
    summary: str
    output: str  # what bash_output has not given yet; not escaped


@dataclass(frozen=True, slots=True)
class Finished:
    exit_code: int | None  # None after a timeout
    output: str
    timed_out: bool


class Shell:
    """An agent's commands. Leaving the context ends those that still run, with no notification.

    A process that has left its command's group or let go of its output is for `end_descendants` to end.
    `directories` count as the workspace too. `workspace` is the Hall's, if that is not `root`.
    `worktree` holds `root`. With `read_only`, sandboxed commands cannot write the checkout.
    """

    PARKED: ClassVar[tuple[str, ...]] = ("variables", "_has_run")

    def __init__(
        self,
        root: Path | str,
        notify: Callable[[ShellEnd], Coroutine[object, None, None]],
        before_command: Callable[[], object] | None = None,
        grace: float = GRACE,
        *,
        sandbox: Sandbox | None = None,
        directories: Sequence[str] = (),
        workspace: Path | None = None,
        worktree: Worktree | None = None,
        read_only: bool = False,
        memory_mb: int | None = None,
    ) -> None:
        folders = [Path(root, folder) for folder in directories]
        self._workspace = Workspace(root, writable=folders, worktree=worktree)
        self.bubblewrap = (
            Bubblewrap(Path(root), sandbox, directories, workspace, worktree=worktree, read_only=read_only)
            if sandbox
            else None
        )
        self.temp = self.bubblewrap.temp if self.bubblewrap else None
        self.variables: dict[str, str] = {}  # hooks add these to every command
        self.outputs = OutputStore(Path(workspace or root))
        self._worktree, self._directories = worktree, directories
        self._notify = notify
        self._before_command = before_command
        self._grace = grace
        self._memory = MemoryGuard(memory_mb)
        self._background: dict[str, RunningCommand] = {}
        self._has_run = False
        self._cannot_write = bool(sandbox) and read_only
        self._how_to_commit = COMMITTING if sandbox and not read_only else ""
        confined = SANDBOXED.format(workspace="" if read_only else "the workspace and ")
        limits = confined + self._how_to_commit + ("" if sandbox.network else OFFLINE) if sandbox else ""
        self.tools = [
            tool("bash", BASH + limits, Bash, self._bash, "code"),
            tool("bash_output", OUTPUT, BashOutput, self._bash_output, "read"),
            tool("kill_shell", KILL, KillShell, self._kill_shell),
        ]

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        # The body's exception bypasses the task group, so it is not wrapped or replaced by a cancellation.
        self._tasks.cancel_scope.shield = True
        self._tasks.cancel_scope.cancel()
        await self._tasks.__aexit__(None, None, None)
        if self.bubblewrap:
            self.bubblewrap.close()
        if self._has_run:
            self.outputs.clean_up()

    @property
    def has_state(self) -> bool:
        """Whether a later command or call could use what only this object has."""
        return bool(self._background or (self.temp and not self.temp.is_empty))

    def environment(self) -> dict[str, str]:
        own = self._worktree.command_variables if self._worktree else {}
        variables = command_environment({**os.environ, **self.variables, **own}, self._workspace.root)
        return with_caches_in(TMP, variables) if self._cannot_write else variables

    def allow_writing(self, library: Path) -> None:
        """Sandboxed commands may write this folder too, once it exists."""
        if self.bubblewrap:
            self.bubblewrap.libraries.append(library)

    def obey(self, deny_rules: Callable[[], Sequence[Rule]], frozen: Sequence[str] = ()) -> None:
        """Sandboxed commands cannot reach the files that these rules restrict, or write `frozen` globs."""
        if self.bubblewrap:
            self.bubblewrap.deny_rules, self.bubblewrap.frozen = deny_rules, frozen

    async def run(
        self,
        arguments: Sequence[str],
        *,
        timeout: float,
        stdin: str = "",
        environment: Mapping[str, str] = {},
        kept: int = KEPT,
    ) -> Finished:
        """Runs a program in the root, with `environment` added. Raises ToolError if it cannot start."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        with TemporaryFile() as file:  # unlike a pipe it needs no writer, however little the program reads
            file.write(well_formed(stdin).encode())
            file.seek(0)
            command = self._start(arguments, self._workspace.root, file.fileno(), environment, kept)
        command.memory.on_end = partial(self._on_memory_kill, command, Path(arguments[0]).name, "")
        if not await self._wait(command, timeout):
            await command.stop()
        output = _lines(command.memory_note, command.output.take_last())
        return Finished(command.exit_code, output, command.stopped)

    async def _bash(self, arguments: Bash, call: Call) -> Result:
        await anyio.lowlevel.checkpoint_if_cancelled()
        folder = self._workspace.for_reading(arguments.working_directory)
        command = self._start(["bash", "-c", "--", well_formed(arguments.command)], folder)
        command.memory.on_end = partial(self._on_memory_kill, command, _title(arguments), call.id)
        if arguments.run_in_background:
            return Result(f"Running {IN_BACKGROUND}{self._put_in_background(command, arguments, call)}.")
        timeout = min(arguments.timeout or TIMEOUT, MAX_TIMEOUT)
        await self._wait(command, timeout)
        output = command.output.take_last() if command.end_status else command.output.take()
        if _GIT_IS_READ_ONLY.search(output) and command.end_status == "failed" and self._how_to_commit:
            output += f"\n[In the sandbox `.git` is read-only.{self._how_to_commit}]"
        if command.end_status is None:
            name = self._put_in_background(command, arguments, call)
            notice = f"Still running after {timeout:g} s, now {IN_BACKGROUND}{name}."
            return Result(f"{notice} Output so far:\n{output}" if output else notice)
        if command.memory_note:
            return Result(_lines(command.memory_note, output), is_error=True)
        if command.end_status == "completed":
            return Result(output if output.strip() else "(Bash completed with no output)")
        headline = "Killed" if command.exit_code is None else f"Exit code {command.exit_code}"
        return Result(f"{headline}\n{output}".rstrip("\n"), is_error=True)

    async def _wait(self, command: RunningCommand, timeout: float) -> bool:
        """Returns whether the command ended in time. Cancellation stops it."""
        try:
            with anyio.move_on_after(timeout):
                await command.ended.wait()
            await anyio.lowlevel.checkpoint()  # the signal that ended it may be stopping this worker too
        except BaseException:
            await command.stop()
            raise
        return command.ended.is_set()

    def _start(
        self,
        arguments: Sequence[str],
        folder: Path,
        stdin: int = subprocess.DEVNULL,
        added: Mapping[str, str] = {},
        kept: int = KEPT,
    ) -> RunningCommand:
        if any("\0" in text for text in (*arguments, *added.values())):
            raise ToolError("A command cannot hold a NUL character.")
        watched = WatchedCommand()
        environment, committing = {**self.environment(), **added, **watched.variables}, "no"
        if arguments[0] == "bash":
            if target := self.bubblewrap.commit_target() if self.bubblewrap else self._worktree:
                committing = classify_commits(arguments[-1], folder, target, self._directories)
            environment = environment if committing == "no" else with_git_config(environment, NO_HOOKS)
        launch = partial(self.bubblewrap.start, commits=committing == "only") if self.bubblewrap else Child
        try:
            if self._before_command:
                self._before_command()
            child = launch(arguments, folder, stdin=stdin, environment=environment)
        except (RunError, UnicodeEncodeError) as error:
            raise ToolError(well_formed(f"Could not start the command: {error}")) from None
        except OSError as error:
            if error.errno == errno.E2BIG:
                problem = "The command is too long. Put it in a file with write_file and run that."
            else:
                problem = f"Could not start the command: {error.strerror}: {error.filename or arguments[0]}"
            raise ToolError(problem) from None
        self._has_run = True
        command = RunningCommand(child, self._grace, Output(self.outputs, kept), watched)
        self._memory.watch(watched, child.pid)
        self._tasks.start_soon(command.supervise)
        self._tasks.start_soon(self._memory.run)
        return command

    def _put_in_background(self, command: RunningCommand, arguments: Bash, call: Call) -> str:
        name = f"{SHELL_PREFIX}{len(self._background) + 1}"
        self._background[name] = command
        self._tasks.start_soon(self._announce_end, name, call.id, _title(arguments))
        return name

    async def _announce_end(self, name: str, call_id: str, title: str) -> None:
        command = self._background[name]
        await command.ended.wait()
        if command.end_status and not command.stopped:
            ending = command.memory.verdict or f"ended with exit code {command.exit_code}"
            summary = f'Background command "{title}" {ending}'
            await self._notify(ShellEnd(name, call_id, command.end_status, summary, command.output.peek()))

    def _on_memory_kill(self, command: RunningCommand, title: str, call_id: str) -> None:
        if command.ended.is_set():  # otherwise its result or its notification will say so
            summary = f'What the command "{title}" left running {command.memory.verdict}'
            self._tasks.start_soon(self._notify, ShellEnd("bash", call_id, "killed", summary, ""))

    async def _bash_output(self, arguments: BashOutput, call: Call) -> str:
        command = self._find(arguments.bash_id)
        wanted = compile_regex(arguments.filter) if arguments.filter else None
        if arguments.block:
            with anyio.move_on_after(min(arguments.timeout, MAX_TIMEOUT)):
                await command.ended.wait()
        rows = [f"<status>{command.end_status}</status>" if command.end_status else STILL_RUNNING]
        if command.end_status and command.exit_code is not None:
            rows.append(f"<exit_code>{command.exit_code}</exit_code>")
        if command.memory_note:
            rows.append(f"<reason>{command.memory_note}</reason>")
        output = command.output.peek()
        note = command.output.note()
        command.output.take()
        if wanted:
            lines = output.split("\n")

            def keep(clock: Deadline) -> str:
                kept = (line for line in lines if (note and line == note) or clock.finds(wanted, line))
                return "\n".join(kept)

            output = await run_with_deadline(keep, "The filter is too complex, and that output is gone.")
        return "\n".join([*rows, f"<stdout>{escape(output, 'stdout', 'status', 'exit_code')}</stdout>"])

    async def _kill_shell(self, arguments: KillShell, call: Call) -> str:
        command = self._find(arguments.shell_id)
        await command.stop()
        if command.stopped:
            return f"Killed {arguments.shell_id}."
        return f"{arguments.shell_id} had already ended, with exit code {command.exit_code}."

    def _find(self, name: str) -> RunningCommand:
        if name not in self._background:
            known = ", ".join(list(self._background)[-20:]) or "none"
            raise ToolError(f"No background shell is called {well_formed(name[:100])}. There are: {known}.")
        return self._background[name]


def _title(arguments: Bash) -> str:
    return well_formed(" ".join((arguments.description or arguments.command).split())[:100])


def _lines(*texts: str) -> str:
    return "\n".join(filter(None, texts))
