"""The commands that control the Hall process, or serve a protocol on standard input and output."""

from functools import partial
from typing import Annotated

from typer import Context, Option

from hall.surfaces.cli.options import HERE, Json, Root, RunArguments, read_duration, with_run_flags

# Standard output is for the protocol, and the client chooses its sessions.
_FOR_ONE_RUN = ("as_json", "stream_json", "session", "continue_last", "issue", "schema", "best_of")
_with_server_flags = partial(with_run_flags, without=_FOR_ONE_RUN)


def start(
    daemon: Annotated[bool, Option("--daemon", "-d", help="Run in the background.")] = False,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """Start the Hall, the process that runs this workspace's agents.

    It resumes unfinished missions (tasks from `hall spawn`), and runs scheduled jobs and bots.
    """
    from hall.surfaces.commands.daemon import start_hall

    start_hall(root, in_background=daemon, as_json=as_json)


def stop(as_json: Json = False, root: Root = HERE) -> None:
    """Stop the Hall. Unfinished missions resume at the next `hall start`."""
    from hall.surfaces.commands.daemon import stop_hall

    stop_hall(root, as_json=as_json)


def status(as_json: Json = False, root: Root = HERE) -> None:
    """Show how busy the Hall is, and today's failures and spending."""
    from hall.surfaces.commands.daemon import show_status

    show_status(root, as_json=as_json)


def report(
    since: Annotated[str, Option(metavar="TIME", help="How far to look back, such as 12h or 7d.")] = "24h",
    everything: Annotated[bool, Option("--all", "-a", help="Do not shorten it to one screen.")] = False,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """Show what needs you, what missions did, and what it cost."""
    from hall.surfaces.commands.report import show_report

    show_report(root, read_duration("--since", since), everything=everything, as_json=as_json)


@_with_server_flags
def mcp(arguments: RunArguments, context: Context) -> None:
    """Serve the Hall's agents and skills to an MCP client, on stdio.

    The subcommands are for the other direction: the MCP servers that agents use.
    """
    if command := context.invoked_subcommand:
        context.default_map = {command: {"root": arguments.root}}
        return

    from hall.surfaces.mcp.server import serve

    serve(arguments.to_request(""))


@_with_server_flags
def acp(arguments: RunArguments) -> None:
    """Serve an agent to an editor. Uses the Agent Client Protocol on stdio."""
    from hall.surfaces.acp.agent import serve

    serve(arguments.to_request(""))
