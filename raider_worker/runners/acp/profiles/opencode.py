"""opencode, which speaks ACP itself."""

import json
import re
import secrets
import shutil
from pathlib import Path

from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import HALL_SERVER, Json, Launch, Setup
from raider_worker.runners.acp.profiles.base import Profile

# An agent's own rules come after the user's, and the last rule that matches decides.
_AGENT = "raider-hall"
_RULES = {"*": "ask", "todowrite": "allow"} | dict.fromkeys(
    ("task", "skill", "question", "plan_enter", "plan_exit"), "deny"
)
_NO_PROJECT_CONFIG = "OPENCODE_DISABLE_PROJECT_CONFIG"
_SWITCHES = (
    _NO_PROJECT_CONFIG,
    *("OPENCODE_DISABLE_CLAUDE_CODE", "OPENCODE_DISABLE_EXTERNAL_SKILLS", "OPENCODE_DISABLE_AUTOUPDATE"),
)
_NEVER = 2**31 - 1  # milliseconds: the longest timer in JavaScript
# For each of our engines: its name for the provider, and the path of that API at the proxy.
_PROVIDERS = {"anthropic": ("anthropic", "/v1"), "openai": ("openai", "/v1"), "gemini": ("google", "/v1beta")}
_TOOLS = {
    "bash": "bash",
    "read": "read_file",
    "write": "write_file",
    "edit": "edit_file",
    "glob": "glob",
    "grep": "grep",
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "todowrite": "todo_write",
}
_ARGUMENTS = {
    **{name: name for name in ("command", "content", "path", "pattern", "query", "todos", "url")},
    "filePath": "path",
    "workdir": "working_directory",
    "oldString": "old_string",
    "newString": "new_string",
    "replaceAll": "replace_all",
    "include": "glob",
}
_FOLDERS = {"DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache", "CONFIG": ".config"}


class Opencode(Profile):
    asking_mode = _AGENT
    login_hosts = ("opencode.ai", "*.opencode.ai", "models.dev")

    def launch(self, setup: Setup) -> Launch:
        launch = super().launch(setup)
        variables = dict.fromkeys(_SWITCHES, "1") | launch.environment
        if variables[_NO_PROJECT_CONFIG] != "0" and (file := _project_plugin(setup.directory)):
            raise RunError(
                "runner",
                f"opencode would run the project's plugins ({file}), and cannot be told not to. If you trust "
                f'the project, set `{_NO_PROJECT_CONFIG}: "0"` in the runner\'s `env`',
            )
        (prompt := setup.scratch / "instructions.md").write_text(setup.prompt, errors="replace")
        config: Json = {
            "instructions": [str(prompt)],
            "default_agent": _AGENT,
            "agent": {_AGENT: {"mode": "primary", "permission": _RULES}, "title": {"disable": True}},
            "shell": shutil.which("bash") or "bash",  # the rules read a command as bash does
            "lsp": False,  # language servers and formatters run the project's code without asking
            "formatter": False,
            "snapshot": False,
            "share": "disabled",
            "experimental": {"continue_loop_on_deny": True, "mcp_timeout": _NEVER},
        }
        config |= _model_config(setup)
        # It replaces `{env:…}` and `{file:…}` anywhere in this text.
        variables["OPENCODE_CONFIG_CONTENT"] = re.sub(r"\{(?=env:|file:)", r"\\u007b", json.dumps(config))
        # It also serves HTTP on loopback, where any local process could otherwise run commands.
        variables["OPENCODE_SERVER_PASSWORD"] = secrets.token_urlsafe()
        if setup.job.settings.sandbox:
            variables["OPENCODE_DB"] = str(_sessions(setup) / "opencode.db")
        launch.environment = variables
        launch.has_prompt, launch.has_model = True, "model" in config
        return launch

    def sandbox_folders(self, setup: Setup) -> list[Path]:
        return [_sessions(setup), *([] if setup.access else [_folder(setup, "DATA") / "auth.json"])]

    def sandbox_private(self, setup: Setup) -> list[Path]:
        """At its first start it also writes to its config folder."""
        is_configured = any(_folder(setup, "CONFIG").glob("*"))
        return [_folder(setup, kind) for kind in _FOLDERS if not (kind == "CONFIG" and is_configured)]

    def hall_tool(self, call: ProgramCall) -> str | None:
        found = re.fullmatch(rf"{HALL_SERVER}_(\w+)", call.first_title)
        return found[1] if found and call.kind == "other" else None

    def actions(self, call: ProgramCall) -> list[EquivalentCall]:
        """It names the tool only in the title with which it announces a call."""
        tool = "bash" if call.kind == "execute" else _TOOLS.get(call.first_title)
        arguments = {ours: call.input[theirs] for theirs, ours in _ARGUMENTS.items() if theirs in call.input}
        if tool and arguments:
            return [(tool, arguments)]
        if call.kind == "other" and call.first_title:
            return [(call.first_title, call.input)]
        return super().actions(call)

    def login_advice(self) -> str:
        return "log in with `opencode auth login`"


def _folder(setup: Setup, kind: str) -> Path:
    return Path(setup.environment.get(f"XDG_{kind}_HOME") or Path.home() / _FOLDERS[kind], "opencode")


def _sessions(setup: Setup) -> Path:
    """Of sandboxed runs. Its usual database also holds the user's other sessions, and accounts."""
    return _folder(setup, "DATA") / "raider-hall"


def _model_config(setup: Setup) -> Json:
    if not setup.access:
        return {"model": setup.model} if "/" in (setup.model or "") else {}
    if setup.program.engine not in _PROVIDERS:
        raise RunError("runner", f"opencode can use only the key of these engines: {', '.join(_PROVIDERS)}")
    provider, path = _PROVIDERS[setup.program.engine]
    # The gateway retries and waits out an outage before it sends the first byte.
    options = dict.fromkeys(("timeout", "headerTimeout", "chunkTimeout"), False)
    entry: Json = {"options": options | {"baseURL": setup.access.url + path, "apiKey": setup.access.token}}
    config: Json = {"enabled_providers": [provider], "provider": {provider: entry}}
    if setup.model:
        model = setup.model.removeprefix(f"{provider}/")
        entry["models"], config["model"] = {model: {}}, f"{provider}/{model}"
    return config


def _project_plugin(directory: Path) -> Path | None:
    """A file that is or names a plugin. Version 1.19 loads these even with the project's config off."""
    for folder in (directory, *directory.parents):
        if folder == Path.home():  # what is there is the user's own
            break
        for file in folder.glob(".opencode/plugin*/*.[jt]s"):
            return file
        for file in (*folder.glob("opencode.json*"), *folder.glob(".opencode/opencode.json*")):
            # An escape can spell the key too.
            if file.is_file() and re.search(rb'"plugins?"|\\u00[67]', file.read_bytes()):
                return file
        if (folder / ".git").exists():
            break
    return None
