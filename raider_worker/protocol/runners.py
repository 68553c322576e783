"""The outside programs that can play an agent over ACP. These are stored, so they hold no secret."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

OWN_RUNNER = "raider"  # the built-in agent loop
WORKFLOW_RUNNER = "workflow"

Auth = Literal["auto", "key", "login"]


class RunnerProgram(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The values of its `env` travel with the keys, and reach a worker as `Assignment.runner_env`."""

    command: tuple[str, ...]
    title: str = ""  # the product's name, for people
    profile: str = ""  # the known runner whose behaviour it has; empty for any other ACP agent
    engine: str | None = None  # whose key it may use, through the gateway
    auth: Auth = "auto"  # planning a run turns `auto` into one of the others
    memory_mb: int = 300  # an estimate for one running copy
    hang_seconds: float = 600  # of silence in a turn, after which it counts as hung
    knows_tiers: bool = False  # it takes `sonnet` and the like as a model
    install: str = ""  # the shell line that installs it
    vendor_command: str = ""  # the vendor's own CLI, where `command` is an adapter for it
    problem: str = ""  # why it cannot be used, which matters only to an agent that asks for it

    @property
    def uses_key(self) -> bool:
        """Its model calls pass through the gateway. Otherwise it logs in by itself."""
        return self.auth == "key"


KNOWN_RUNNERS: Mapping[str, RunnerProgram] = {
    "claude": RunnerProgram(
        command=("claude-agent-acp",),
        title="Claude Code",
        profile="claude",
        engine="anthropic",
        memory_mb=360,
        knows_tiers=True,
        install="npm install -g @agentclientprotocol/claude-agent-acp",
        vendor_command="claude",
    ),
    "codex": RunnerProgram(
        command=("codex-acp",),
        title="Codex",
        profile="codex",
        engine="openai",
        memory_mb=280,
        install="npm install -g @agentclientprotocol/codex-acp",
        vendor_command="codex",
    ),
    "gemini": RunnerProgram(
        command=("gemini", "--acp"),
        title="Gemini CLI",
        profile="gemini",
        engine="gemini",
        install="npm install -g @google/gemini-cli",
    ),
    "opencode": RunnerProgram(
        command=("opencode", "acp"),
        title="opencode",
        profile="opencode",
        install="npm install -g opencode-ai",
    ),
}

# By profile: the variables that can hold its program's login. They are secrets, and only it gets them.
LOGIN_VARIABLES: Mapping[str, tuple[str, ...]] = {
    "claude": ("CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN"),
    "codex": ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN"),
    "opencode": ("OPENCODE_API_KEY", "OPENCODE_AUTH_CONTENT"),
}


def is_outside(runner: str) -> bool:
    return runner not in (OWN_RUNNER, WORKFLOW_RUNNER)
