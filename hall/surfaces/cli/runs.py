"""The commands that start work."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hall.surfaces.cli.options import RunArguments, Stdin, with_run_flags
from raider_worker import __version__
from raider_worker.protocol.errors import UsageError

if TYPE_CHECKING:
    from hall.protocol.requests import Submit

Prompt = Annotated[list[str] | None, Argument(metavar="PROMPT", help="The task. Default: standard input.")]


def show_version(wanted: bool) -> None:
    if wanted:
        print(f"raider-hall {__version__}")
        raise typer.Exit


@with_run_flags
def run(arguments: RunArguments, prompt: Prompt = None, stdin: Stdin = False) -> None:
    """Run one task with an agent, which may start subagents."""
    raise typer.Exit(_run(arguments, prompt, in_this_process=False, stdin=stdin))


@with_run_flags
def raider_worker(
    arguments: RunArguments,
    prompt: Prompt = None,
    stdin: Stdin = False,
    version: Annotated[bool, Option("--version", callback=show_version, help="Show the version.")] = False,
) -> None:
    """Run one task with an agent in this process. Subagents run in a background process, the Hall."""
    raise typer.Exit(_run(arguments, prompt, in_this_process=True, stdin=stdin))


@with_run_flags
def chat(
    arguments: RunArguments,
    prompt: Annotated[list[str] | None, Argument(metavar="PROMPT", help="The first message.")] = None,
) -> None:
    """Chat with an agent, and steer it while its subagents work."""
    from hall.surfaces.chat.main import run_chat

    raise typer.Exit(run_chat(arguments.to_request(" ".join(prompt or ())), arguments.mode))


@with_run_flags
def demo(
    arguments: RunArguments,
    live: Annotated[bool, Option("--live", help="Use your model instead of a script.")] = False,
) -> None:
    """Watch a team plan, review and merge a small change. It needs no key."""
    from hall.surfaces.commands import demo as example
    from hall.surfaces.terminal.base import write_stderr

    flags = arguments.flags | {"agent": example.LEAD, "until": arguments.flags.get("until") or example.UNTIL}
    if not live and any(map(flags.get, ("engine", "model", "api_key", "runner"))):
        raise UsageError("the demo plays a script; add --live to use a model")
    if flags.get("deliver") or flags.get("issue"):
        raise UsageError("the demo merges into its own scratch repository; leave out --deliver and --issue")
    example.ignore_git_config()
    root = example.prepare()
    for keyword, first in example.LIST_FLAGS.items():
        flags[keyword] = [*first, *flags.get(keyword, ())]
    write_stderr(f"The demo runs in {root}, a new git repository.")
    write_stderr(f"The goal: {example.GOAL}")
    write_stderr(f"The run ends once `{flags['until']}` passes, and no agent may change those tests.")
    if live:
        write_stderr("The team uses your model, and its calls are billed as usual.")
    else:
        write_stderr(
            "The script engine stands in for the model; the agents, worktrees, merges and tests are real."
        )
        flags |= {"engine": "script", "options": [f"rules_file={example.RULES}", *flags["options"]]}
    if code := _run(arguments._replace(flags=flags, root=root), [example.GOAL], in_this_process=False):
        raise typer.Exit(code)
    write_stderr(example.describe_overhead(root))
    passed = example.meets_goal(root)
    verdict = "pass" if passed else "fail"
    write_stderr(f"Checked apart from the team: the goal's tests {verdict} on main in {root}")
    raise typer.Exit(0 if passed else 1)


@with_run_flags
def spawn(
    arguments: RunArguments,
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="An agent definition, or a raider from `hall add-raider`. "
            "With a leading 1 (a slot), tasks run one at a time in one session.",
        ),
    ],
    mission: Annotated[
        list[str] | None, Argument(metavar="MISSION", help="The task. Default: standard input.")
    ] = None,
    file: Annotated[
        Path | None,
        Option(
            "--file",
            "-f",
            metavar="FILE",
            help="Queue a task for each line of FILE, or each item of its Markdown list. `-` is stdin.",
        ),
    ] = None,
    attach: Annotated[bool, Option("--attach", help="Show its progress until it ends.")] = False,
    stdin: Stdin = False,
) -> None:
    """Start a task in the background, and print its agent's id."""
    from hall.surfaces.cli.stdin import read_task, read_task_file, warn_if_unread
    from hall.surfaces.commands.detached import spawn_mission

    if file is not None:
        from hall.surfaces.commands.backlog import spawn_list

        if mission or stdin:
            raise UsageError("--file has the tasks, so leave out MISSION and --stdin")
        request, mode = arguments.to_request(""), arguments.mode
        raise typer.Exit(spawn_list(request, name, *read_task_file(file), mode, attach=attach))
    mission = None if mission == ["-"] else mission
    with warn_if_unread(mission, with_stdin=stdin, is_optional="issue" in arguments.flags):
        request = arguments.to_request(
            *read_task(mission, with_stdin=stdin, is_optional="issue" in arguments.flags)
        )
        code = spawn_mission(request, name, arguments.mode, attach=attach)
    raise typer.Exit(code)


def _run(
    arguments: RunArguments, prompt: list[str] | None, *, in_this_process: bool, stdin: bool = False
) -> int:
    from hall.surfaces.terminal.signals import Signals

    mode, signals = arguments.mode, Signals()

    from hall.client.run_request import prepare_run
    from hall.surfaces.cli.stdin import read_task, warn_if_unread
    from hall.surfaces.commands.attached import run_attached, run_in_hall
    from hall.surfaces.terminal.report import warn
    from hall.surfaces.terminal.trust import offer_trust

    def prepare() -> "Submit":
        with signals.abortable():
            request = arguments.to_request(
                *read_task(prompt, with_stdin=stdin, is_optional="issue" in arguments.flags)
            )
            offer_trust(request.root, request.flags)
            return prepare_run(request, warn)

    with warn_if_unread(prompt, with_stdin=stdin, is_optional="issue" in arguments.flags):
        if in_this_process:
            from hall.surfaces.commands.standalone import run_standalone

            return run_attached(arguments.root, mode, signals, prepare, run_standalone)
        return run_attached(arguments.root, mode, signals, prepare, run_in_hall)
