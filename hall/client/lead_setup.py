"""What a conversation's lead is given in its next turn: settings, role, commands and MCP servers."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import replace

from msgspec import structs

from briefing import Skill
from hall.client.client import Client
from hall.client.mcp_servers import server_statuses
from hall.client.run_request import RunRequest, prepare_lead
from hall.config.credentials import secret_fingerprints
from hall.config.flags import Flags
from hall.config.plan import RunPlan
from hall.gateway.model_checks import check_model
from hall.protocol.requests import Submit
from raider_worker.prompt.attachments import attachments
from raider_worker.prompt.slash_commands import apply_command
from raider_worker.protocol.errors import RaiderError, UsageError
from raider_worker.protocol.mcp import McpPrompt, McpStatus
from raider_worker.protocol.policy import Mode
from raider_worker.protocol.redaction import redact, redact_all
from raider_worker.protocol.role import Role

_NO_DELIVERY = "a conversation works in your checkout, and only `hall run` and `hall spawn` deliver a branch"
_NO_GOAL = "you end a conversation, and only `hall run` and `hall spawn` work until a command passes"


class LeadSetup:
    def __init__(self, client: Client, request: RunRequest, warn: Callable[[str], None]) -> None:
        if request.flags.given.get("strict"):
            raise UsageError("--strict is for a single task; a conversation shows each refusal as it happens")
        if request.flags.given.get("best_of") is not None:
            raise UsageError("--best-of is for a single task; use `hall run --best-of`")
        if request.flags.schema is not None:
            raise UsageError("--json-schema is for a single task; use `hall run --json-schema`")
        if request.flags.given.get("issue") is not None:
            raise UsageError("--issue is for a single task; use `hall run --issue`")
        request = replace(
            request, task="a conversation", flags=_without_goal(_without_delivery(request.flags))
        )
        self.plan, self.submit = _prepare_conversation(request, warn)
        resolver = self.plan.resolver
        for key, why in ("deliver", _NO_DELIVERY), ("until", _NO_GOAL):
            kept = (guard for guard in resolver.config.flags.guards if guard.key == key)
            if any(kept) or any(entry.value for entry in resolver.stack(key)):
                warn(f"the setting {key} is left out: {why}")
        if self.plan.settings.protect:
            warn("protect refuses edits and merges here, but not what a program changes in your checkout")
        self.request = replace(request, flags=self.plan.resolver.config.flags)  # with the kept guards
        self.disabled_servers: set[str] = set()  # from the next reload on
        self._servers: list[McpStatus] | None = None
        self._given_agent = request.agent
        self._client = client
        self._warn = warn

    @property
    def role(self) -> Role:
        return self.submit.role

    @property
    def mode(self) -> Mode:
        return self.plan.settings.policy.mode

    @property
    def skills(self) -> list[Skill]:
        """The skills that the user can run as `/name`."""
        known = () if self.request.flags.bare else self.plan.catalogue.skills.values()
        return [skill for skill in known if skill.user_invocable]

    @property
    def mcp_prompts(self) -> list[McpPrompt]:
        """Those that are known so far: the servers start with the first turn."""
        used = (server for server in self._servers or () if server.name in self.plan.settings.servers)
        return [prompt for server in used for prompt in server.prompts]

    async def mcp_statuses(self) -> list[McpStatus]:
        self._servers = await server_statuses(self._client, self.plan.resolver)
        return self._servers

    async def load_mcp_prompts(self) -> bool:
        """Returns whether that found any. The run itself reports a server's problems."""
        if self._servers is not None or not self.plan.settings.servers:
            return False
        with suppress(RaiderError):
            await self.mcp_statuses()
        return bool(self.mcp_prompts)

    def reload(self, flags: Flags | None = None) -> None:
        """Reloads config, packs, instructions and skills, which apply from the next turn."""
        definition = self.plan.spawn_target.definition
        request = replace(
            self.request,
            flags=flags or self.request.flags,
            agent=definition.name if definition else None,
            session=None,
            continue_last=False,
        )
        self.plan, self.submit = self._prepare(request)
        self.request = request

    def for_session(self, session: str) -> "LeadSetup":
        """The set-up that continues another session. This one is unchanged."""
        other = copy(self)
        request = replace(self.request, agent=self._given_agent, session=session, continue_last=False)
        other.plan, other.submit = self._prepare(request)
        other.request = replace(request, flags=other.plan.resolver.config.flags)
        return other

    def compose(self, typed: str) -> tuple[str, Role, bool]:
        """The task and the role for a message, and whether it is a command."""
        root, settings = self.request.root, self.plan.settings
        task, role = apply_command(typed, self.role, self.plan.catalogue, settings, root, self._warn)
        is_command = task != typed
        if not is_command:
            task = "\n\n".join([typed, *attachments(typed, root, settings.policy, self._warn)])
        elif role.model != self.role.model and not role.is_outside:
            check_model(settings, role.model)
        fingerprints = secret_fingerprints(self.plan.caller)
        role = self.role if role == self.role else redact_all(role, fingerprints)
        return redact(task, fingerprints), role, is_command

    def _prepare(self, request: RunRequest) -> tuple[RunPlan, Submit]:
        plan, submit = _prepare_conversation(request, self._warn)
        servers = tuple(name for name in plan.settings.servers if name not in self.disabled_servers)
        settings = structs.replace(plan.settings, servers=servers)
        return replace(plan, settings=settings), structs.replace(submit, settings=settings)


def _without_goal(flags: Flags) -> Flags:
    if flags.given.get("until") is not None or flags.options.get("until"):
        raise UsageError(f"--until is for a single task; {_NO_GOAL}")
    return flags.updated(options={**flags.options, "until": ""})


def _prepare_conversation(request: RunRequest, warn: Callable[[str], None]) -> tuple[RunPlan, Submit]:
    plan, submit = prepare_lead(request, warn)
    if submit.role.workflow:
        raise UsageError(
            f"{submit.role.agent} is a workflow, which takes one task and cannot hold a conversation; "
            f"use `hall run --agent {submit.role.agent}`, or ask a conversation's lead to start it"
        )
    return plan, submit


def _without_delivery(flags: Flags) -> Flags:
    if (mode := flags.given.get("deliver") or flags.options.get("deliver")) is None:
        return flags.updated(deliver="none")
    if mode.lower() not in ("", "none"):
        raise UsageError(f"--deliver is for a single task; {_NO_DELIVERY}")
    return flags
