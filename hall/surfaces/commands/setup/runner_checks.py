"""What `hall doctor` says of outside agents. It starts none of them, and opens no login file."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from briefing import Catalogue, Problem
from hall.config.credentials import environment_without_secrets, has_key
from hall.config.hall_file.reader import FILE, HallConfig
from hall.config.resolve import Resolver
from hall.config.runners import with_auth
from hall.protocol.caller import Caller
from raider_worker.prompt.runner_choice import interpreter_of, is_installed, runner_name_error, why_unusable
from raider_worker.protocol.runners import RunnerProgram, is_outside
from raider_worker.protocol.settings import Settings


@dataclass(frozen=True)
class RunnerState:
    name: str
    installed: bool
    ready: bool
    auth: str  # `key` or `login`
    detail: str  # how it pays, or why it is not ready
    install: str | None  # the line that installs it


def runner_states(settings: Settings, caller: Caller, path: str | None) -> Iterator[RunnerState]:
    is_keyed = partial(has_key, settings, caller)
    for name, written in settings.runners.items():
        program = with_auth(written, is_keyed)
        own_path = caller.runner_env.get(name, {}).get("PATH", path)
        cause = why_unusable(program, path) or _node_problem(program, own_path)
        if not cause and program.uses_key and not is_keyed(program.engine or ""):
            cause = f"it has `auth: key`, and there is no API key for {program.engine}"
        pays = (
            f"your API key for {program.engine}, and its own default model"
            if program.uses_key
            else "its own login (not checked here)"
        )
        installed, install = is_installed(program, path), program.install or None
        yield RunnerState(name, installed, not cause, program.auth, cause or f"it uses {pays}", install)


def _node_problem(program: RunnerProgram, path: str | None) -> str:
    executable = shutil.which(program.command[0], path=path)
    if not executable or interpreter_of(executable) != "node":
        return ""
    least = _least_node(Path(executable).resolve())
    needs = f"it needs Node {least} or newer" if least else "it needs Node"
    if (node := shutil.which("node", path=path)) is None:
        return f"{needs}, and `node` is not on the PATH"
    try:
        environment = environment_without_secrets(None)
        version = subprocess.run([node, "--version"], capture_output=True, timeout=10, env=environment).stdout
    except (OSError, subprocess.TimeoutExpired):
        version = b""
    if (found := re.match(rb"v(\d+)", version)) is None:
        return f"{needs}, and `{node} --version` fails"
    return f"{needs}, and {node} is Node {int(found[1])}" if int(found[1]) < least else ""


def _least_node(script: Path) -> int:
    """The major version that the script's package asks for, or 0."""
    for folder in script.parents:
        with suppress(OSError, ValueError, LookupError, TypeError):
            wanted = json.loads((folder / "package.json").read_bytes())["engines"]["node"]
            return min(map(int, re.findall(r"(?<![.\d])\d+", wanted)))
        if folder.name == "node_modules":
            break
    return 0


def runner_problems(
    resolver: Resolver, config: HallConfig, catalogue: Catalogue, states: Mapping[str, RunnerState]
) -> Iterator[Problem]:
    """An unknown name is an error. A program that is not ready may be so only on this machine."""
    root = resolver.config.root
    users: list[tuple[str | None, Path, int | None, str]] = [
        (entry.value, entry.file or root, entry.line, "a run") for entry in resolver.stack("runner")[-1:]
    ]
    users += [
        (raider.runner, root / FILE, config.lines[name, "runner"], f"raider '{name}'")
        for name, raider in config.raiders.items()
    ]
    users += [(one.runner, one.file, None, "the agent") for one in catalogue.agents.values() if one.file]
    for runner, file, line, user in users:
        if not runner:
            continue
        if error := runner_name_error(runner.lower(), resolver.runners):
            yield Problem(file, line, f"{user} cannot start: {error}", refuses_spawn=True)
        elif is_outside(runner.lower()) and (state := states.get(runner.lower())) and not state.ready:
            yield Problem(file, line, f"{user} cannot start on the runner {state.name}: {state.detail}")
