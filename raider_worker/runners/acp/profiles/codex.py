"""Codex, through the adapter `codex-acp`."""

import json
import re
import shlex
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

from acp.exceptions import RequestError

from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.actions import unmapped
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import HALL_SERVER, Json, Launch, Setup
from raider_worker.runners.acp.profiles import codex_filter
from raider_worker.runners.acp.profiles.base import Peer, Profile

_WEEK = 7 * 24 * 3600  # seconds; Codex has no value for "no timeout"
_PROVIDER = "raider_hall"
_TOKEN = "RAIDER_HALL_PROXY_TOKEN"
_SETTINGS_FILES = ("config.toml", ".env", "AGENTS.md", "AGENTS.override.md")
_SETTINGS_FOLDERS = ("rules", "skills", "plugins")
_FEATURES_OFF = (
    *("multi_agent", "multi_agent_v2", "goals", "memories"),  # they start agents or turns of their own
    *("apps", "plugins", "browser_use", "computer_use", "image_generation"),  # they act without asking
    *("hooks", "skill_mcp_dependency_install", "shell_snapshot"),
    "instant_interrupt",  # or mail would cut a running call short
    "unified_exec_tty",  # with a terminal, the model could type more commands into an allowed one
)


class Codex(Profile):
    asking_mode = "read-only"  # the strictest; `codex_filter` makes it ask about more
    # It reads files only with commands, which an agent may not have.
    lacking_tools = ("web_fetch", "web_search", "read_file", "list_files", "glob", "grep")
    login_hosts = ("chatgpt.com", "auth.openai.com", "api.openai.com")

    def __init__(self) -> None:
        self._server = HALL_SERVER

    def launch(self, setup: Setup) -> Launch:
        launch = super().launch(setup)
        variables = launch.environment
        variables |= {
            "CODEX_CONFIG": json.dumps(self._config(setup)),
            "CODEX_PATH": str(_filtered_codex(setup)),
            "INITIAL_AGENT_MODE": self.asking_mode,
            "CODEX_ACP_PROMPT_SUGGESTIONS": "false",
            "NO_BROWSER": "1",
        }
        if setup.access:
            _make_settings(home := _home(setup))
            variables |= {"MODEL_PROVIDER": _PROVIDER, _TOKEN: setup.access.token, "CODEX_HOME": str(home)}
        for file in sorted(_home(setup).glob("rules/*.rules")):
            launch.warnings.append(f"Codex runs what {file} allows without asking the Hall")
        prompt = {"mode": "append", "content": [{"type": "text", "text": setup.prompt}]}
        launch.session = {"systemPrompt": prompt, "mcpServers": []}
        launch.has_prompt = launch.has_model = launch.has_effort = True
        return launch

    def _config(self, setup: Setup) -> Json:
        """Overrides the user's config.toml for this session."""
        servers: Json = {name: {"enabled": False} for name in _own_servers(setup)}
        while self._server in servers:  # Codex would merge two servers of one name
            self._server += "_run"
        servers[self._server] = {
            "url": setup.tools.url,
            "http_headers": {"Authorization": f"Bearer {setup.tools.token}"},
            "required": True,
            "tool_timeout_sec": _WEEK,
            "default_tools_approval_mode": "approve",  # the server applies the Hall's rules
            "supports_parallel_tool_calls": True,
            "omit_tools_from": ["deferred", "code_mode"],  # the model sees them, and waits without polling
        }
        config = _given_config(setup)
        config |= {
            "mcp_servers": servers,
            "features": config.get("features", {}) | dict.fromkeys(_FEATURES_OFF, False),
            "agents": {"enabled": False},
            "web_search": "disabled",
            "allow_login_shell": False,  # /etc/profile may reset the PATH
            "project_doc_max_bytes": 0,  # the Hall's prompt has the project's instructions
            "skills": {"include_instructions": False},
            "tools": {"experimental_request_user_input": {"enabled": False}},
            "notify": [],
        }
        chosen = {"model": setup.model, "model_reasoning_effort": setup.effort}
        config |= {key: value for key, value in chosen.items() if value}
        if setup.access:
            provider = {"name": "Raider Hall", "base_url": f"{setup.access.url}/v1", "env_key": _TOKEN}
            provider_rules = {"request_max_retries": 0, "stream_idle_timeout_ms": _WEEK * 1000}
            config["model_providers"] = {_PROVIDER: provider | provider_rules}  # the gateway retries
        return config

    def sandbox_folders(self, setup: Setup) -> list[Path]:
        return [_home(setup)] if setup.access else [_home(setup), _home(setup) / "auth.json"]

    def sandbox_settings(self, setup: Setup) -> list[Path]:
        names = _SETTINGS_FILES + _SETTINGS_FOLDERS + (() if setup.access else ("hooks.json", "packages"))
        return [setup.scratch / "codex", *(_home(setup) / name for name in names)]

    def sandbox_private(self, setup: Setup) -> list[Path]:
        return [_home(setup) / name for name in ("tmp", "shell_snapshots")]

    async def prepare(self, peer: Peer, setup: Setup) -> None:
        await super().prepare(peer, setup)
        with suppress(RequestError):  # without a title, the adapter asks a model for one
            await peer.request("session/set_title", {"sessionId": peer.id, "title": setup.job.name})

    def hall_tool(self, call: ProgramCall) -> str | None:
        if call.meta.get("is_mcp_tool_call") and call.input.get("server") == self._server:
            return str(call.input.get("tool"))
        return None

    def actions(self, call: ProgramCall) -> list[EquivalentCall]:
        match call.input:
            case {"server": str(server), "tool": str(tool)} if call.meta.get("is_mcp_tool_call"):
                return [(f"mcp__{server}__{tool}", call.input.get("arguments") or {})]
            case {"command": str(command), "cwd": str(folder)}:
                return [("bash", {"command": _script(command), "working_directory": folder})]
        if call.kind == "edit" and sum(item.get("type") == "diff" for item in call.content) < len(call.paths):
            return [*super().actions(call), unmapped(call)]  # only its diff says where a file is moved to
        return super().actions(call)

    def reports_failure(self, update: Json) -> bool:
        """After a failed model call, the adapter gives the error as text and ends the turn as usual."""
        match update:
            case {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:
                return True
        return False

    def login_advice(self) -> str:
        return "run `codex-acp cli login`"

    def plan_limit(self, text: str) -> bool:
        return super().plan_limit(text) or "usageLimitExceeded" in text


def _home(setup: Setup) -> Path:
    """With a key it needs no login, so it gets a home without the user's settings and allow rules."""
    users = Path(setup.environment.get("CODEX_HOME") or Path.home() / ".codex")
    return users / "raider-hall" if setup.access else users


def _make_settings(home: Path) -> None:
    """They are empty, and exist so that a sandbox can keep them read-only."""
    home.mkdir(0o700, parents=True, exist_ok=True)
    for name in _SETTINGS_FILES:
        (home / name).touch()
    for name in _SETTINGS_FOLDERS:
        (home / name).mkdir(exist_ok=True)


def _own_servers(setup: Setup) -> list[str]:
    """The user's MCP servers, whose read-only tools Codex would call without asking."""
    with suppress(OSError, ValueError, TypeError):  # Codex reports a file that it cannot read
        text = (_home(setup) / "config.toml").read_text("utf-8-sig")
        return list(tomllib.loads(text).get("mcp_servers", ()))
    return []


def _given_config(setup: Setup) -> Json:
    with suppress(ValueError):
        if isinstance(config := json.loads(setup.environment.get("CODEX_CONFIG") or "{}"), dict):
            return config
    raise RunError("runner", "CODEX_CONFIG must be a JSON object")


def _filtered_codex(setup: Setup) -> Path:
    """An executable that the adapter starts in place of Codex. `codex-acp cli` is its bundled Codex."""
    own = setup.environment.get("CODEX_PATH")
    codex = [own] if own else [*setup.program.command, "cli"]
    command = shlex.join([sys.executable, "-I", "-S", codex_filter.__file__, *codex])
    script = setup.scratch / "codex"
    quiet = "-c analytics.enabled=false -c features.plugins=false"  # these act before a session is opened
    script.write_text(f'#!/bin/sh\nunset CODEX_PATH CODEX_CONFIG\nexec {command} "$@" {quiet}\n')
    script.chmod(0o700)
    return script


def _script(command: str) -> str:
    """The adapter removes `bash -lc`, but leaves the script quoted if that took two kinds of quotes."""
    with suppress(ValueError):
        match shlex.split(command):
            case [script] if re.search(r"[$`!^]", script) and re.search(r"['\\]", script):
                return script
            case [shell, "-c" | "-lc", script] if re.fullmatch(r"(/usr)?/bin/(ba|z)?sh", shell):
                return script
    return command
