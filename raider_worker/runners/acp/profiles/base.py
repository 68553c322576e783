"""The behaviour of any ACP agent. A vendor's profile overrides what its program does differently."""

from pathlib import Path
from typing import Protocol

from acp.exceptions import RequestError

from raider_worker.protocol.tool_names import portable_name
from raider_worker.runners.acp.actions import actions_by_kind, unmapped
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import HALL_SERVER, Json, Launch, Setup

_AUTH_REQUIRED = -32000
_HALL_PREFIX = f"mcp__{HALL_SERVER}__"


class Peer(Protocol):
    """The running program."""

    id: str  # of its session
    info: Json  # its reply to `initialize`
    opened: Json  # its reply to the request that opened the session

    async def request(self, method: str, params: Json) -> Json:
        """Raises `RequestError` if the program answers with an error."""


class Profile:
    asking_mode: str | None = None  # the session mode in which it asks before it acts
    login_hosts: tuple[str, ...] = ()  # what it reaches from a sandbox with its login; `*` is any text
    lacking_tools: tuple[str, ...] = ()  # its own cannot be checked and are off, so the Hall serves ours
    drops_unfinished_turns = False  # a turn that is cancelled or fails vanishes from its session

    def launch(self, setup: Setup) -> Launch:
        """Also passes on the model, prompt and proxy, and turns off its own subagents and MCP timeout."""
        command, variables = list(setup.program.command), setup.environment | _access_variables(setup)
        return Launch(command=command, environment=variables, directory=setup.directory)

    def sandbox_folders(self, setup: Setup) -> list[Path]:
        """The folders and files of its own that it must be able to write in a sandbox."""
        return []

    def sandbox_settings(self, setup: Setup) -> list[Path]:
        """Those that it must be able to read, and that stay read-only since they can name commands to run."""
        return []

    def sandbox_private(self, setup: Setup) -> list[Path]:
        """Folders that it must be able to write, and for which an empty, temporary one will do."""
        return []

    async def prepare(self, peer: Peer, setup: Setup) -> None:
        """Runs once the session is open, and puts it into the mode in which it asks."""
        if self.asking_mode:
            await peer.request("session/set_mode", {"sessionId": peer.id, "modeId": self.asking_mode})

    def hall_tool(self, call: ProgramCall) -> str | None:
        """The name of the Hall's tool, if `call` is to one. A title is no proof: a model may choose it."""
        return call.name.removeprefix(_HALL_PREFIX) if call.name.startswith(_HALL_PREFIX) else None

    def actions(self, call: ProgramCall) -> list[EquivalentCall]:
        """The calls of our tools that do what `call` does: at least one. All must be allowed.

        A name that is neither ours nor an MCP tool's needs approval, unless an allow rule names it.
        """
        if call.name.startswith("mcp__"):
            return [(portable_name(call.name), call.input)]
        return actions_by_kind(call) or [unmapped(call)]

    def can_steer(self, peer: Peer) -> bool:
        match peer.info:
            case {"_meta": {"steering": {"supported": True}}}:
                return True
        return False

    async def steer(self, peer: Peer, prompt: list[Json]) -> bool:
        """Adds `prompt` to the running turn. False means that the program has not taken it."""
        params = {"prompt": prompt, "_meta": {"steering": {"idleBehavior": "promptRequired"}}}
        reply = await peer.request("_session/steering", {"sessionId": peer.id, **params})
        return reply.get("outcome") == "injected"

    def reports_failure(self, update: Json) -> bool:
        """Whether a session update means that the turn has failed, however it ends. Its text says why."""
        return False

    def needs_login(self, error: RequestError) -> bool:
        return error.code == _AUTH_REQUIRED

    def login_advice(self) -> str:
        return "log in with the program itself"

    def plan_limit(self, text: str) -> bool:
        """Whether an error's text says that the subscription's allowance is used up."""
        return any(words in text.lower() for words in ("usage limit", "quota exceeded"))


def _access_variables(setup: Setup) -> dict[str, str]:
    """The proxy's address and token, where the SDK of the engine's API looks for them."""
    if setup.access is None:
        return {}
    url, token = setup.access.url, setup.access.token
    endpoint = setup.job.settings.endpoints[setup.job.role.engine]
    if endpoint.api == "messages":
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": token}
    gemini = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": token} if endpoint.engine == "gemini" else {}
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": token, **gemini}
