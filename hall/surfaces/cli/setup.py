"""The commands that set a workspace up and check it."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hall.surfaces.cli.options import HERE, Json, Root, RunArguments, with_run_flags
from raider_worker.protocol.errors import UsageError


def doctor(
    skills: Annotated[list[Path] | None, Option(metavar="DIR", help="Also load skills from DIR.")] = None,
    as_json: Json = False,
    root: Root = HERE,
) -> None:
    """Check agents, skills, packs, plugins and config for errors. No model is called."""
    from hall.surfaces.commands.doctor import run_doctor

    folders = [Path(os.path.realpath(os.path.expanduser(folder))) for folder in skills or ()]
    raise typer.Exit(0 if run_doctor(root, folders, as_json=as_json) else 1)


@with_run_flags
def explain(arguments: RunArguments) -> None:
    """Show the settings and tools a run would get, and why. Takes the same flags as `hall run`."""
    from hall.surfaces.commands.explain import explain_run

    if arguments.mode == "stream":
        raise UsageError("explain has no events to stream; use --json")
    explain_run(arguments.to_request(""), as_json=arguments.as_json)


def init(root: Root = HERE) -> None:
    """Create a starter .raider-hall.yml."""
    from hall.config.hall_file.reader import FILE
    from hall.surfaces.commands.setup.hall_file_edits import create_config
    from hall.surfaces.terminal.report import write

    create_config(root)
    write(
        f"Wrote {root / FILE}. Next, in that folder:\n"
        "  hall add-raider NAME       name a raider\n"
        "  hall doctor                check agents, skills and this file\n"
        "  hall start --daemon        start the Hall\n"
        '  hall spawn NAME "MISSION"  hand it work'
    )


def add_raider(
    name: Annotated[str, Argument(metavar="NAME", help="The name to use with `hall spawn`.")],
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Its agent definition. Default: one of the same name.")
    ] = None,
    engine: Annotated[
        str | None, Option("--engine", "-e", metavar="NAME", help="Its model API, such as openai.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="ID", help="Its model id, or a tier such as sonnet.")
    ] = None,
    runner: Annotated[
        str | None, Option(metavar="NAME", help="The outside agent that plays it, such as claude.")
    ] = None,
    root: Root = HERE,
) -> None:
    """Add a raider (a named agent setup) to .raider-hall.yml."""
    from hall.config.hall_file.reader import FILE
    from hall.surfaces.commands.setup import hall_file_edits
    from hall.surfaces.terminal.report import write

    fields = hall_file_edits.add_raider(root, name, agent=agent, engine=engine, model=model, runner=runner)
    details = ", ".join(f"{key} {value}" for key, value in fields.items())
    write(f"Added {name}{f' ({details})' if details else ''} to {root / FILE}.")
    if name.startswith("1"):
        write("The 1 in front makes it a slot: it takes one mission at a time, in one session.")
    write(f'Hand it work with: hall spawn {name} "MISSION"')


def install(
    copy_keys: Annotated[
        bool, Option("--copy-keys", help="Copy the API keys that are set into a new environment file.")
    ] = False,
    stdout: Annotated[bool, Option("--stdout", help="Print the unit, and write no file.")] = False,
    launchd: Annotated[
        bool | None,
        Option("--launchd/--systemd", help="The kind of unit. Default: launchd on macOS, else systemd."),
    ] = None,
    root: Root = HERE,
) -> None:
    """Write a systemd or launchd unit that keeps this Hall running."""
    from hall.surfaces.commands.setup.service import install_service, plan_service
    from hall.surfaces.terminal.report import write

    if stdout and copy_keys:
        raise UsageError("--stdout writes no environment file; leave out --copy-keys")
    for_launchd = sys.platform == "darwin" if launchd is None else launchd
    service = plan_service(root, Path(os.path.abspath(sys.argv[0])), os.environ, for_launchd=for_launchd)
    if stdout:
        write(service.unit.rstrip("\n"))
        return
    copied = install_service(service, os.environ, copy_keys=copy_keys)
    file = service.environment_file
    write(f"Wrote {service.unit_file}")
    if copied is None:
        write(f"Kept {file} unchanged; no key or variable was copied.")
    else:
        write(f"Wrote {file} (mode 0600) with PATH, and any base URL or cloud setting that is set.")
        if copied:
            write(f"Copied into it: {', '.join(copied)}.")
        else:
            reason = "none is set" if copy_keys else "that takes --copy-keys on the first install"
            write(f"No key was copied ({reason}). Put yours in that file.")
    write(f"\nNext, run:\n{service.next_steps}")
