"""The executable and the variables with which an outside program starts."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from raider_worker.prompt.runner_choice import interpreter_of
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.forges import USUAL_VARIABLES
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Launch
from raider_worker.tools.command_environment import command_environment, find_venv

# What the programs and their adapters start by name, and may be missing from the system's folders.
_HELPERS = ("node", "npm", "npx", "bun", "deno", "rg", "bwrap", "claude", "codex", "gemini", "opencode")


def find_command(context: Context, launch: Launch) -> list[str]:
    """A relative path starts at the workspace. The project's virtual environment is not searched."""
    name, *arguments = launch.command
    wanted = str(context.root / os.path.expanduser(name)) if os.sep in name else name
    if found := shutil.which(wanted, path=launch.environment.get("PATH")):
        return [found, *arguments]
    install = context.program.install
    advice = f"Install it with `{install}`" if install else "Check its `command` under `runners:`"
    problem = "is not an executable file" if os.sep in name else "is not on the PATH"
    raise RunError("runner", f"{context.title} cannot start, because {name} {problem}. {advice}")


def program_environment(context: Context, launch: Launch) -> dict[str, str]:
    """As for our own commands, which get no API key. Only the runner's own `env` can add a forge's token."""
    withheld = set(USUAL_VARIABLES).difference(context.job.runner_env)
    variables = {name: value for name, value in launch.environment.items() if name not in withheld}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in variables):
        # Or its token, and its requests to the worker, would go to that proxy.
        direct = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
        direct = direct if direct == "*" else f"{direct},127.0.0.1".lstrip(",")
        variables |= {"no_proxy": direct, "NO_PROXY": direct}
    environment = command_environment(variables, launch.directory)
    venv = find_venv(launch.directory, variables)
    if venv and (replaced := min(_replaced_by(venv, find_command(context, launch)[0]), default=None)):
        context.warn(f"{venv} is not activated, because {context.title} might run its {replaced} unasked")
        for name in ("PATH", "VIRTUAL_ENV"):
            del environment[name]
            environment |= {name: variables[name]} if name in variables else {}
    return environment


def _replaced_by(venv: Path, executable: str) -> Iterator[str]:
    """The program shares its PATH with its commands, so `venv` must have nothing that it runs by itself."""
    own = {*_HELPERS, os.path.basename(executable), interpreter_of(executable)}
    for name in os.listdir(venv / "bin"):
        system = shutil.which(name, path="/usr/bin:/bin:/usr/sbin:/sbin")
        if name.lower() in own or (system and not _is_python(system)):
            yield name


def _is_python(executable: str) -> bool:
    """Python or one of its tools, which a virtual environment is meant to replace."""
    if re.match(r"python|pip|pydoc|uvx?$|ruff$", os.path.basename(executable)):
        return True
    with suppress(OSError), open(executable, "rb") as file:
        return re.match(rb"#!.*python", file.readline(512)) is not None
    return False
