"""The commands that show and steer agents."""

import os
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from hall.surfaces.cli.options import (
    HERE,
    AgentId,
    ApiKey,
    Json,
    Root,
    Stdin,
    StreamJson,
    output_mode,
    read_options,
    run_flag,
)
from raider_worker.protocol.errors import UsageError
from raider_worker.system.fast_imports import gc_paused

AgentIds = Annotated[
    list[str] | None, Argument(metavar="ID...", help="Agents' ids or names, or their sessions' ids.")
]
Allow = Annotated[list[str] | None, run_flag("allow")]


def ps(
    everything: Annotated[bool, Option("--all", "-a", help="Include agents that have ended.")] = False,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """List the running, waiting and queued agents."""
    from hall.surfaces.commands.ps import show_ps

    show_ps(root, everything=everything, as_json=as_json)


def top(as_json: Json = False, root: Root = HERE) -> None:
    """Watch and steer every agent, live. Without a terminal, print one snapshot."""
    from hall.surfaces.terminal.base import is_attended, is_terminal

    if as_json or not (is_attended() and is_terminal(sys.stdout)) or os.environ.get("TERM") == "dumb":
        from hall.surfaces.top.plain_output import show_snapshot

        show_snapshot(root, as_json=as_json)
        return
    with gc_paused():
        from hall.surfaces.terminal.signals import exit_by_signal
        from hall.surfaces.top.app import Top

    app = Top(root)
    if received := app.run():
        exit_by_signal(received)
    raise typer.Exit(app.return_code or 0)


def wait(
    agents: AgentIds = None,
    everything: Annotated[
        bool, Option("--all", "-a", help="Wait for every mission that has not been waited for.")
    ] = False,
    as_json: Json = False,
    stream_json: StreamJson = False,
    root: Root = HERE,
) -> None:
    """Wait for agents to finish, and print their results.

    For one ID, the output and exit code are those of `hall run`. Otherwise the exit code is 0 if all have
    completed, and 1 if not.
    """
    from hall.surfaces.commands import backlog, detached

    mode = output_mode(as_json, stream_json)
    if (agent := _only_one(agents, everything)) is not None:
        raise typer.Exit(detached.watch(root, agent, mode))
    raise typer.Exit(backlog.wait_for_many(root, agents or None, mode))


def attach(agent: AgentId, as_json: Json = False, stream_json: StreamJson = False, root: Root = HERE) -> None:
    """Watch an agent and its subagents. Ctrl-C leaves them running."""
    wait([agent], as_json=as_json, stream_json=stream_json, root=root)


def logs(
    agent: AgentId,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until its run ends.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON event per line.")] = False,
    root: Root = HERE,
) -> None:
    """Show what an agent and its subagents have done."""
    from hall.surfaces.commands.logs import show_logs

    show_logs(root, agent, follow=follow, as_json=as_json)


def events(
    follow: Annotated[bool, Option(help="Keep printing new events while the Hall runs.")] = True,
    after: Annotated[
        int, Option(metavar="SEQ", min=0, max=2**62, help="Start after the event with this `seq`.")
    ] = 0,
    as_json: Annotated[bool, Option("--json", help="No effect: events are always JSON.")] = False,
    root: Root = HERE,
) -> None:
    """Print the events of all agents, one JSON object per line."""
    from hall.surfaces.commands.logs import show_events

    show_events(root, after, follow=follow)


def send(
    agent: AgentId,
    text: Annotated[list[str], Argument(metavar="TEXT", help="The message.")],
    stdin: Stdin = False,
    allow: Allow = None,
    api_key: ApiKey = None,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """Send a message to an agent. A finished agent runs again."""
    from hall.client.agents import find_agent
    from hall.surfaces.cli.stdin import read_task, warn_if_unread
    from hall.surfaces.commands import detached

    found = find_agent(root, agent, lambda each: each.live)
    with warn_if_unread(text, with_stdin=stdin):
        typed, piped = read_task(text, with_stdin=stdin)
        mode = output_mode(as_json, False)
        detached.resume(root, found, typed, api_key, mode, piped=piped, allow=allow)


def kill(
    agents: AgentIds = None,
    everything: Annotated[bool, Option("--all", "-a", help="Cancel every unfinished mission.")] = False,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """Cancel agents and all their subagents."""
    from hall.surfaces.commands import backlog, detached

    if (agent := _only_one(agents, everything)) is not None:
        detached.kill(root, agent, as_json=as_json)
    else:
        backlog.kill_many(root, agents or None, as_json=as_json)


def resume(
    agent: AgentId,
    attach: Annotated[
        bool, Option("--attach", help="Show its progress, and ask for approvals. Ctrl-C leaves it running.")
    ] = False,
    budget: Annotated[str | None, Option(metavar="USD", help="A new budget for its tree.")] = None,
    options: Annotated[
        list[str] | None,
        Option("--option", "-o", metavar="KEY=VALUE", help="A new value for one of its limits."),
    ] = None,
    allow: Allow = None,
    api_key: ApiKey = None,
    as_json: Json = False,
    stream_json: StreamJson = False,
    root: Root = HERE,
) -> None:
    """Resume an agent that has not completed, in the background."""
    from hall.client.agents import find_agent
    from hall.surfaces.commands import detached

    found = find_agent(root, agent, lambda a: not a.live and (a.state != "completed" or bool(a.wrapped_up)))
    mode = output_mode(as_json, stream_json)
    limits = read_options(options) | ({} if budget is None else {"budget_usd": budget})
    attach |= stream_json
    code = detached.resume(root, found, None, api_key, mode, options=limits, allow=allow, attach=attach)
    raise typer.Exit(code)


def _only_one(agents: list[str] | None, everything: bool) -> str | None:
    if bool(agents) == everything:
        raise UsageError("give either one or more IDs, or --all")
    return agents[0] if agents and len(agents) == 1 else None
