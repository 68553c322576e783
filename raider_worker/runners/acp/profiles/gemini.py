"""Gemini CLI, which speaks ACP itself."""

import json
import re
from pathlib import Path

from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import HALL_SERVER, Json, Launch, Setup
from raider_worker.runners.acp.profiles.base import Profile

_WEEK = 7 * 24 * 3600 * 1000  # milliseconds; it has no value for "no timeout"
_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
_HALL_PREFIX = f"mcp_{HALL_SERVER}_"
# An administrator's policy outranks the user's allow rules.
_POLICY = f"""
[[rule]]
toolName = ["invoke_agent", "google_web_search", "activate_skill", "enter_plan_mode"]
decision = "deny"
priority = 999

# Its request shows only the start of the addresses. Without a pattern, the Hall's tool would vanish too.
[[rule]]
toolName = "web_fetch"
argsPattern = "."
decision = "deny"
denyMessage = "Use {_HALL_PREFIX}web_fetch."
priority = 997

[[rule]]
toolName = "*"
mcpName = "{HALL_SERVER}"
decision = "allow"
priority = 998

[[rule]]
toolName = ["update_topic", "write_todos", "list_background_processes", "read_background_output"]
decision = "allow"
priority = 998

# Without a pattern, commands that it takes for safe would run unasked.
[[rule]]
toolName = "run_shell_command"
argsPattern = "."
decision = "ask_user"
priority = 997

[[rule]]
toolName = "*"
decision = "ask_user"
priority = 996
"""


class Gemini(Profile):
    asking_mode = "default"
    drops_unfinished_turns = True
    lacking_tools = ("web_fetch", "web_search")
    login_hosts = ("*.googleapis.com",)

    def launch(self, setup: Setup) -> Launch:
        _check_project(setup)
        launch = super().launch(setup)
        policy = setup.scratch / "policy.toml"
        policy.write_text(_POLICY)
        launch.command += ["--admin-policy", str(policy), "--approval-mode", self.asking_mode]
        launch.command += ["--extensions", "none", "--allowed-mcp-server-names", HALL_SERVER]
        launch.command += [f"--model={setup.model}"] if setup.model else []
        launch.has_model = True
        launch.environment |= {
            _TRUST: "true",  # in a folder that it does not trust, it connects to no MCP server
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_SANDBOX": "false",
            "GEMINI_TELEMETRY_ENABLED": "false",
            "NO_BROWSER": "true",
        }
        if setup.access:
            launch.session = {"mcpServers": []}  # only its settings can give a server a timeout
            launch.environment |= {
                "GEMINI_CLI_HOME": str(_private_home(setup)),
                "GEMINI_API_KEY": setup.access.token,
                "GOOGLE_GEMINI_BASE_URL": setup.access.url,
            }
        return launch

    def sandbox_folders(self, setup: Setup) -> list[Path]:
        home = _sessions(setup).parent
        return [_sessions(setup)] if setup.access else [home, home / "oauth_creds.json"]

    def sandbox_settings(self, setup: Setup) -> list[Path]:
        own = [setup.scratch / "policy.toml", setup.scratch / "home/.gemini/settings.json"]
        names = (
            "settings.json",
            ".env",
            "GEMINI.md",
            "policies",
            "extensions",
            "commands",
            "agents",
            "skills",
        )
        return own if setup.access else [own[0], *(_sessions(setup).parent / name for name in names)]

    def hall_tool(self, call: ProgramCall) -> str | None:
        return _tool(call).removeprefix(_HALL_PREFIX) if _tool(call).startswith(_HALL_PREFIX) else None

    def actions(self, call: ProgramCall) -> list[EquivalentCall]:
        """It sends no arguments, so they are read from the title and the text that it shows."""
        match _tool(call):
            case "run_shell_command":
                return [("bash", {"command": call.title, **_working_directory(call)})]
            case "write_file" if call.paths:
                return [("write_file", {"path": path}) for path in call.paths]
            case "list_directory":
                return [("glob", {"pattern": "*", "path": call.title})]
            case "glob" | "grep_search" as tool:
                # A folder that it has shortened, or that may be part of the pattern, counts as any.
                found = re.fullmatch(r"(?s)(.*) within (?!.*\.\.\.)([\w./-]+)", call.title)
                pattern, folder = found.groups() if found else (call.title, ".")
                arguments = {"pattern": pattern.strip("'"), "path": folder}
                return [(tool.removesuffix("_search"), arguments)]
        return super().actions(call)

    def login_advice(self) -> str:
        return "run `gemini` and sign in"

    def plan_limit(self, text: str) -> bool:
        return super().plan_limit(text) or "exhausted your" in text or "Rate limit exceeded" in text


def _tool(call: ProgramCall) -> str:
    """It puts the tool's name in front of the call's id."""
    return call.id.partition("__")[0]


def _working_directory(call: ProgramCall) -> Json:
    for item in call.content:
        match item:
            case {"content": {"text": str(text)}} if found := re.match(r"(?s)\[in (.+?)\]( [(\[]|$)", text):
                return {"working_directory": found[1]}
    return {}


def _check_project(setup: Setup) -> None:
    """It cannot be told to ignore the project's settings, and they can run commands as it starts."""
    if setup.job.runner_env.get(_TRUST) == "true":
        return
    files = [setup.directory / ".gemini/settings.json"] if setup.directory != Path.home() else []
    for folder in (setup.directory, *setup.directory.parents):
        if folder == Path.home():
            break
        files.append(folder / ".gemini/.env")
        # Countless variables make a command run more code. With a key, our settings have it skip this file.
        if not setup.access and (file := folder / ".env").is_file():
            files.append(file)
    if found := next((file for file in files if file.exists()), None):
        raise RunError(
            "runner",
            f"Gemini CLI would apply {found}, which can run commands without the Hall's approval. "
            f'If you trust it, set `runners: {{NAME: {{env: {{{_TRUST}: "true"}}}}}}` for this runner',
        )


def _sessions(setup: Setup) -> Path:
    return Path(setup.environment.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini/tmp"


def _private_home(setup: Setup) -> Path:
    """Replaces the user's settings, which may choose a login over the proxy. Sessions stay in their place."""
    server = {
        "httpUrl": setup.tools.url,
        "headers": {"Authorization": f"Bearer {setup.tools.token}"},
        "timeout": _WEEK,
    }
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "mcpServers": {HALL_SERVER: server},
        "model": {"requestTimeoutMs": _WEEK},
        "general": {"enableAutoUpdate": False, "sessionRetention": {"enabled": False}},
        "privacy": {"usageStatisticsEnabled": False},
        "advanced": {"ignoreLocalEnv": True},
        "skills": {"enabled": False},
    }
    folder = setup.scratch / "home/.gemini"
    folder.mkdir(parents=True)
    (folder / "settings.json").write_text(json.dumps(settings))
    _sessions(setup).mkdir(parents=True, exist_ok=True)
    (folder / "tmp").symlink_to(_sessions(setup))
    return folder.parent
