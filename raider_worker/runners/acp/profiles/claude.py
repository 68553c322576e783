"""Claude Code, through the adapter claude-agent-acp."""

import re
import shlex
import shutil
from pathlib import Path

from raider_worker.hooks.claude_format import from_tool_input
from raider_worker.protocol.tool_names import claude_name
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import Json, Launch, Setup
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.tools.command_environment import command_environment

# It gets only these tools and TodoWrite, so no subagents, workflows or schedules of its own, even in a
# later version.
_TOOLS = {
    claude_name(tool): tool
    for tool in (
        *("bash", "read_file", "write_file", "edit_file", "notebook_edit"),
        *("glob", "grep", "web_fetch", "web_search"),
    )
}
_NEVER = str(2**31 - 1)  # milliseconds: the longest timer in JavaScript
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",  # telemetry and updates
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it would write there without asking
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # it would read each `@path` in a message without asking
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",  # their end would start a turn that nobody prompted
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",  # the rules assume where a command starts
    "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
    "CLAUDE_CODE_ENABLE_TASKS": "0",  # TodoWrite in place of tools that look like the board's
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "40000",  # that of `agent` lists the definitions
    # The first request must have the Hall's tools, and a call of `agent` may take hours.
    "MCP_CONNECTION_NONBLOCKING": "0",
    "MCP_CONNECT_TIMEOUT_MS": "60000",
    "MCP_TOOL_TIMEOUT": _NEVER,
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
    "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",
}
# The gateway retries and waits out an outage before it sends the first byte.
_PATIENCE = {"API_TIMEOUT_MS": _NEVER, "API_FORCE_IDLE_TIMEOUT": "0", "CLAUDE_ENABLE_BYTE_WATCHDOG": "0"}
_OTHER_ROUTES = ("CLAUDE_CODE_USE_", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_LONGEST_NAME = 200
_SHELL_SETUP = "environment.sh"
_LIMIT_WORDS = ("you've hit your", "you've reached your", "out of usage", "out of extra usage")


class Claude(Profile):
    asking_mode = "default"
    login_hosts = ("api.anthropic.com", "platform.claude.com", "claude.ai")

    def launch(self, setup: Setup) -> Launch:
        launch = super().launch(setup)
        variables = launch.environment | _VARIABLES
        if bash := shutil.which("bash"):  # the rules read a command as bash does
            variables["CLAUDE_CODE_SHELL"] = bash
        variables["CLAUDE_ENV_FILE"] = str(_write_shell_setup(setup))
        if setup.model:
            variables["ANTHROPIC_MODEL"] = setup.model
        if setup.effort in _EFFORTS:
            variables["CLAUDE_CODE_EFFORT_LEVEL"] = setup.effort
        if access := setup.access:
            if unused := ", ".join(name for name in setup.job.runner_env if name.startswith(_OTHER_ROUTES)):
                launch.warnings.append(
                    f"Claude Code uses your API key, so it does not get {unused} from the runner's `env`; "
                    "to use that instead, set `auth: login` for the runner"
                )
            variables = {
                name: value for name, value in variables.items() if not name.startswith(_OTHER_ROUTES)
            }
            variables |= _PATIENCE | {"ANTHROPIC_BASE_URL": access.url, "ANTHROPIC_API_KEY": access.token}
        options: Json = {
            # The Hall applies the instructions, rules and hooks in its files, as far as they are trusted.
            "settingSources": [],
            "strictMcpConfig": True,
            "tools": [*_TOOLS, "TodoWrite"],
            "settings": {"permissions": {"ask": list(_TOOLS)}},  # or it would not ask before it reads
            "allowDangerouslySkipPermissions": False,
            # Each of these two saves a model call.
            "promptSuggestions": False,
            "title": f"Raider Hall: {setup.job.role.agent}",
        }
        launch.environment = variables
        launch.session = {
            "_meta": {"systemPrompt": {"append": setup.prompt}, "claudeCode": {"options": options}}
        }
        launch.has_prompt = launch.has_model = True
        launch.has_effort = setup.effort in _EFFORTS
        return launch

    def sandbox_private(self, setup: Setup) -> list[Path]:
        """The user's own sessions obey or run much of what is in its folder."""
        return [_home(setup), _sessions(setup) / "memory"]

    def sandbox_folders(self, setup: Setup) -> list[Path]:
        return [_sessions(setup), *([] if setup.access else [_home(setup) / ".credentials.json"])]

    def sandbox_settings(self, setup: Setup) -> list[Path]:
        paths = [_home(setup) / "skills", _home(setup) / "plugins", setup.scratch / _SHELL_SETUP]
        return paths if setup.access else [*paths, Path.home() / ".claude.json"]

    def actions(self, call: ProgramCall) -> list[EquivalentCall]:
        if tool := _TOOLS.get(call.name):
            return [(tool, from_tool_input(tool, call.input))]
        return super().actions(call)

    def login_advice(self) -> str:
        return "log in with `claude-agent-acp --cli auth login`"

    def plan_limit(self, text: str) -> bool:
        return super().plan_limit(text) or any(words in text.lower() for words in _LIMIT_WORDS)


def _write_shell_setup(setup: Setup) -> Path:
    """It runs this before each command, which may be in a login shell whose profile has reset the PATH."""
    path = command_environment(setup.environment, setup.directory).get("PATH")
    lines = [f"export PATH={shlex.quote(path)}"] if path else []
    if own := setup.environment.get("CLAUDE_ENV_FILE"):
        lines.append(f". {shlex.quote(own)} || true")
    file = setup.scratch / _SHELL_SETUP
    file.write_text("\n".join(lines), errors="surrogateescape")
    return file


def _home(setup: Setup) -> Path:
    return Path(setup.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _sessions(setup: Setup) -> Path:
    """The folder with this directory's sessions. It shortens a long name in a way of its own."""
    name = re.sub(r"[^A-Za-z0-9]", "-", str(setup.directory.resolve()))
    return _home(setup) / "projects" / (name if len(name) <= _LONGEST_NAME else "")
