"""Chooses an agent's runner, and the model of an outside agent, and checks that its program can start."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from briefing import AgentDefinition, Catalogue, nearest
from raider_worker.prompt.raiders import SpawnTarget
from raider_worker.prompt.trust import needs_trust, runner_claim, untrusted_runner
from raider_worker.protocol.errors import ConfigError, Note, RunError
from raider_worker.protocol.providers import PROVIDERS, pick_model, tier_of
from raider_worker.protocol.role import Role
from raider_worker.protocol.runners import OWN_RUNNER, RunnerProgram, is_outside
from raider_worker.protocol.settings import Settings


def choose_runner(
    named: str | None, definition: AgentDefinition | None, engine: str | None, usual: str, settings: Settings
) -> str:
    """`named` overrides the definition. `engine` is the one that the agent asks for, if any."""
    if not named and definition and (named := definition.runner):
        program = settings.runners.get(named.lower())
        if settings.engine == "script" and program and program.profile and named.lower() != usual:
            return OWN_RUNNER  # a scripted run stays offline, whatever its definitions ask for
    runner = (named or usual).lower()
    if runner == OWN_RUNNER:
        return runner
    if error := runner_name_error(runner, settings.runners):
        raise ConfigError(error)
    asks_for_another_engine = engine and engine.lower() != settings.runners[runner].engine
    return OWN_RUNNER if asks_for_another_engine and not named else runner


def trust_error(definition: AgentDefinition, root: Path, settings: Settings) -> RunError | None:
    """For a definition that names an outside runner."""
    if not (definition.runner and definition.file and needs_trust(definition, root)):
        return None
    found = runner_claim(root, definition.file, definition.name, definition.runner)
    return None if found.digest in settings.trusted else untrusted_runner(found, definition.runner)


def check_raiders_runner(target: SpawnTarget, root: Path, settings: Settings) -> None:
    """For a mission that an agent starts."""
    if (runner := target.raider.runner) and is_outside(runner.lower()):
        found = runner_claim(root, root / ".raider-hall.yml", target.entry, runner)
        if found.digest not in settings.trusted:
            raise untrusted_runner(found, runner)


def runner_name_error(runner: str, outside: Iterable[str]) -> str | None:
    if runner in (known := [OWN_RUNNER, *outside]):
        return None
    guess = nearest(runner, known)
    hint = f"did you mean {guess}?" if guess else f"use {', '.join(known)}, or add it under `runners`"
    return f"unknown runner {runner[:80]!r}; {hint}"


def outside_model(
    runner: str, settings: Settings, wanted: str | None, inherited: str, warn: Callable[[str], None]
) -> str:
    """Empty for the program's own default. A tier that the program does not know asks for nothing."""
    program, wanted = settings.runners[runner], (wanted or "").strip()
    if wanted.lower() == "inherit" or (tier_of(wanted) is not None and not program.knows_tiers):
        wanted = ""
    model, endpoint = wanted or inherited, settings.endpoints.get(program.engine or "")
    if endpoint and endpoint.allowed_models is not None:
        return pick_model(endpoint, model, None, warn)
    return model


def pick_for(role: Role, settings: Settings, wanted: str | None, warn: Callable[[str], None]) -> str:
    """The model of `role` while it runs a command that asks for `wanted`."""
    if not role.is_outside:
        return pick_model(settings.endpoints[role.engine], wanted, role.model, warn)
    runner = role.working_runner
    return outside_model(runner, settings, model_for(settings.runners[runner], wanted), role.model, warn)


def model_for(program: RunnerProgram, model: str | None) -> str | None:
    """The model of a file that names no runner, unless it is another vendor's than the program's."""
    vendors = [name for name, one in PROVIDERS.items() if (model or "").lower().startswith(one.families)]
    return None if vendors and program.profile and program.engine not in vendors else model


def is_installed(program: RunnerProgram, path: str | None) -> bool:
    return bool(program.command and shutil.which(program.command[0], path=path))


def interpreter_of(executable: str) -> str:
    """The program that a script's first line looks up on the PATH, if any."""
    with suppress(OSError), open(executable, "rb") as file:
        if found := re.match(rb"#! *\S*/env +(?:(?:-\S+|\w+=\S*) +)*(\S+)", file.readline(512)):
            return os.fsdecode(found[1])
    return ""


def why_unusable(program: RunnerProgram, path: str | None) -> str:
    """Empty if the program can start, with `path` as the PATH."""
    if program.problem or is_installed(program, path):
        return program.problem
    command = program.command[0]
    cause = f"{command} is {'no executable file' if os.sep in command else 'not on the PATH'}"
    if program.vendor_command and shutil.which(program.vendor_command, path=path):
        cause = f"{program.title} is installed, but its adapter {cause}"
    return f"{cause}. {how_to_install(program)}" if program.install else cause


def how_to_install(program: RunnerProgram) -> str:
    return f"Install it with `{program.install}`, under Node 22 or newer"


def check_runner(role: Role, settings: Settings, path: str | None) -> None:
    name = role.working_runner
    if role.is_outside and (cause := why_unusable(settings.runners[name], path)):
        raise ConfigError(f"the runner {name} cannot start: {cause}")


def runner_notes(lead: Role, settings: Settings, catalogue: Catalogue, path: str | None) -> Iterator[str]:
    """What a user should know of a team's outside agents before its run starts."""
    if lead.is_outside:
        yield payment_note(lead.working_runner, settings)
    announced = {lead.working_runner}
    for agent in catalogue.agents.values() if settings.engine != "script" else ():
        if (runner := (agent.runner or OWN_RUNNER).lower()) in (OWN_RUNNER, lead.working_runner):
            continue
        if cause := (
            runner_name_error(runner, settings.runners)
            or why_unusable(settings.runners[runner], path)
            or trust_error(agent, catalogue.project, settings)
        ):
            yield f"the agent {agent.name} cannot start: {cause}"
        elif runner not in announced:
            announced.add(runner)
            yield payment_note(runner, settings)


def payment_note(runner: str, settings: Settings) -> str:
    """Says who pays for an outside agent's model calls. It is a warning only if a budget cannot hold."""
    program = settings.runners[runner]
    name = program.title or runner
    if program.uses_key:
        return Note(f"{name} uses your API key for {program.engine} through the Hall, so budgets hold")
    text = (
        f"{name} uses its own login. Its cost is only what it reports, and a dollar cap "
        "cannot be enforced; `timeout` and `max_iterations` hold"
    )
    return Note(text) if settings.limits.budget_usd is None else text
