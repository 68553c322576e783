"""Merges the `runners` of all layers into the known ones, and decides how each of them pays."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from hall.config.entries import Config
from hall.config.parsers.mcp_servers import expand_variables
from hall.config.parsers.runners import RunnerFields
from raider_worker.prompt.runner_choice import how_to_install, is_installed
from raider_worker.protocol.runners import KNOWN_RUNNERS, LOGIN_VARIABLES, RunnerProgram

_PLAIN_KEYS = {"engine", "auth", "memory_mb", "hang_seconds"}
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


def runners_of(config: Config, variables: Mapping[str, str]) -> dict[str, RunnerProgram]:
    runners = dict(KNOWN_RUNNERS)
    for entry in config.from_files:
        for name in entry.value if entry.key == "runners" and entry.withheld else ():
            problem = f"it is set in {entry.source}, which is not trusted; run `hall trust`"
            runners.setdefault(name, RunnerProgram(command=(), problem=problem))
    for name, fields in _merged(config, variables).items():
        if name in KNOWN_RUNNERS or "command" in fields or name not in runners:
            runners[name] = _program(name, fields, config)
    return runners


def environments_of(config: Config, variables: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The `env` of each runner that has one. It travels with the keys, and is never stored."""
    return {name: fields["env"] for name, fields in _merged(config, variables).items() if fields["env"]}


def with_logins(
    environments: Mapping[str, dict[str, str]],
    runners: Mapping[str, RunnerProgram],
    variables: Mapping[str, str],
) -> dict[str, dict[str, str]]:
    """Adds to a runner's `env` the variables that hold its own login, which no other process inherits."""
    merged = dict(environments)
    for name, program in runners.items():
        names = () if program.uses_key else LOGIN_VARIABLES.get(program.profile, ())
        if login := {one: variables[one] for one in names if one in variables}:
            merged[name] = login | merged.get(name, {})
    return merged


def secrets_in(environments: Iterable[Mapping[str, str]]) -> Iterator[str]:
    return (value for env in environments for name, value in env.items() if _SECRET_NAME.search(name))


def with_auth(program: RunnerProgram, has_key: Callable[[str], bool]) -> RunnerProgram:
    """Decided once for a tree, so that a resumed one does not change who pays."""
    if program.auth != "auto":
        return program
    return replace(program, auth="key" if program.engine and has_key(program.engine) else "login")


def suggestion(runners: Mapping[str, RunnerProgram], path: str | None) -> str:
    """What to add to the error about a missing key, if an agent that can log in by itself is installed."""
    known = {name: runners[name] for name in KNOWN_RUNNERS if name in runners and not runners[name].uses_key}
    if ready := [f"`--runner {name}`" for name, program in known.items() if is_installed(program, path)]:
        return f". To use an installed agent's own login instead, pass {' or '.join(ready)}"
    for name, program in known.items():
        if program.vendor_command and shutil.which(program.vendor_command, path=path):
            how = f"pass `--runner {name}`, which needs an adapter. {how_to_install(program)}"
            return f". To use {program.title}'s own login instead, {how}"
    return ""


def _merged(config: Config, variables: Mapping[str, str]) -> dict[str, RunnerFields]:
    merged: dict[str, RunnerFields] = {}
    for entry in (*config.from_files, *config.from_flags):
        for name, fields in entry.value.items() if entry.key == "runners" and not entry.withheld else ():
            below = merged.get(name, {"env": {}})
            env = {key: expand_variables(text, variables) for key, text in fields.get("env", {}).items()}
            merged[name] = below | fields | {"env": below["env"] | env}
    return merged


def _program(name: str, fields: RunnerFields, config: Config) -> RunnerProgram:
    program = KNOWN_RUNNERS.get(fields.get("profile", name)) or RunnerProgram(command=())
    program = replace(program, **{key: fields[key] for key in fields.keys() & _PLAIN_KEYS})
    if "command" in fields:
        first, *arguments = fields["command"]
        first = os.path.expanduser(first)
        if os.sep in first:  # an agent may start it in a worktree
            first = os.path.normpath(config.root / first)
        program = replace(program, command=(first, *arguments), install="", vendor_command="")
    if not program.command:
        return replace(program, problem="it has no `command` under `runners`")
    if unset := [found for text in fields["env"].values() for found in re.findall(r"\$\{(\w+)\}", text)]:
        return replace(program, problem=f"its `env` needs variables that are not set: {', '.join(unset)}")
    if program.uses_key and program.engine is None:
        return replace(program, problem="`auth: key` needs the `engine` whose key it is to use")
    if "PATH" in fields["env"] and (found := shutil.which(program.command[0], path=fields["env"]["PATH"])):
        return replace(program, command=(os.path.abspath(found), *program.command[1:]))
    return program
