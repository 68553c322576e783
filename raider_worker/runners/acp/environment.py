"""The executable and the variables with which an outside program starts."""

import os
import shutil

from raider_worker.protocol.errors import RunError
from raider_worker.protocol.forges import USUAL_VARIABLES
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Launch
from raider_worker.tools.command_environment import command_environment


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
    return command_environment(variables, launch.directory)
