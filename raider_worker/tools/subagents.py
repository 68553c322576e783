"""The tools that start, message and stop other agents."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from briefing import AgentDefinition, Catalogue, UnknownAgentError
from raider_worker.prompt.catalogue_listing import LISTINGS_BUDGET, describe
from raider_worker.prompt.listing import as_lines, fit
from raider_worker.prompt.project_context import with_packs
from raider_worker.prompt.raiders import find_spawn_target
from raider_worker.prompt.restricted_files import read_rule_check
from raider_worker.prompt.roles import resolve_role
from raider_worker.prompt.runner_choice import check_raiders_runner, check_runner, payment_note
from raider_worker.protocol import messages as wire
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.policy import Policy, strictest
from raider_worker.protocol.redaction import redact_all
from raider_worker.protocol.role import DEFAULT_AGENT, Role
from raider_worker.protocol.settings import Raider
from raider_worker.protocol.tool_calls import Call, Result, ToolError
from raider_worker.system.repository import require_commit
from raider_worker.tools.base import Arguments, Effect, Tool, tool
from raider_worker.tools.catalogue_search import may_start
from raider_worker.transport.link import Link

_DEFAULT_AGENT = "general-purpose"

_AGENT = """\
Give a task to a subagent, which works in a process and a context of its own and sees only your prompt. \
Calls in one message run at once. The result is its report. With run_in_background you get its id now and \
a <task-notification> when it ends: do other work or end your turn, and it will wake you. Never poll.

Subagent types:
"""
_SEND = """\
Send a message to another agent of your team. One that is running reads it before its next step. \
One that has finished resumes in the background and reports again."""
_STOP = "Cancel an agent of your team, and every agent below it."
_STATUS = "The agents of your team with their states, what it has spent, and how busy the Hall is."
_MISSION = """\
Start an agent on a mission: a task that it does on its own, even after you finish. You get no report, \
and it spends from your team's budget. If you need the result, start a subagent instead."""
_ISOLATION = (
    "`worktree`: it works on a git branch of its own, from your last commit, until hall_merge merges it"
)


def text_field(description: str) -> Meta:
    return Meta(description=description, pattern=r"\S")


class AgentArguments(Struct):
    description: Annotated[str, Meta(description="The task in a few words")]
    prompt: Annotated[str, text_field("The whole task, with all that the subagent needs to know")]
    subagent_type: Annotated[str, Meta(description=f"Default: {_DEFAULT_AGENT}")] = ""
    run_in_background: bool = False
    name: Annotated[str, Meta(description="A name to reach it by")] = ""
    model: Annotated[str, Meta(description="A model id, or haiku, sonnet, opus or fable")] = ""
    isolation: Annotated[str, Meta(description=_ISOLATION)] = ""


class SendArguments(Struct):
    to: Annotated[str, text_field("An agent's id or name, `parent`, or `*` for all that are running")]
    message: Annotated[str, text_field("What to tell it")]


class StopArguments(Struct):
    id: Annotated[str, text_field("An agent's id or name")]


class NoArguments(Struct):
    pass


class MissionArguments(Struct):
    name: Annotated[str, text_field("A subagent type, or a name under `raiders:` in .raider-hall.yml")]
    mission: Annotated[str, text_field("The whole task")]


def hall_tool(
    link: Link,
    name: str,
    description: str,
    arguments: type[Arguments],
    request: Callable[[Arguments], wire.HallTool],
    *effects: Effect,
) -> Tool:
    """A tool that only sends a request to the Hall, and is therefore safe to replay."""

    async def send(given: Arguments, call: Call) -> Result:
        return await link.invoke(call, request(given))

    return tool(name, description, arguments, send, *effects, replayable=True)


@dataclass
class HallTools:
    link: Link
    job: wire.Assignment
    catalogue: Callable[[], Catalogue]
    report: Callable[[stream.AgentWarning], None]
    _checked_runners: set[str] = field(default_factory=set, init=False)

    def tools(self) -> list[Tool]:
        def send(given: SendArguments) -> wire.SendMessage:
            return wire.SendMessage(given.to.strip(), given.message)

        link, start = self.link, self._start_mission
        tools = [
            hall_tool(link, "send_message", _SEND, SendArguments, send, "message"),
            hall_tool(link, "stop_agent", _STOP, StopArguments, lambda one: wire.StopAgent(one.id.strip())),
            hall_tool(link, "hall_status", _STATUS, NoArguments, lambda _: wire.ShowStatus(), "read"),
        ]
        if self.job.depth >= self.job.settings.limits.max_agent_depth:
            return tools
        return [
            tool("agent", self._description(), AgentArguments, self._spawn, concurrent=True, replayable=True),
            *tools,
            tool("hall_spawn", _MISSION, MissionArguments, start, "message", "code", replayable=True),
        ]

    def _description(self) -> str:
        project, allowed = self.job.role.project, self.job.role.tools.agents
        known = project.agents
        if allowed and "agent" in project.unlisted:  # its few may be among those that were cut
            known = fit(describe(one) for one in self.catalogue().agents.values() if one.name in allowed)
        offered = (one for one in known if may_start(self.job.role, self.job.settings.policy, one[0]))
        listing = as_lines(offered, LISTINGS_BUDGET)
        return f"{_AGENT}{listing}\n{'' if allowed else project.unlisted.get('agent', '')}".rstrip()

    def subagent_role(self, call: Call, name: str | None, model: str | None, isolated: bool) -> Role:
        definition = self.catalogue().agent(name or _DEFAULT_AGENT)
        return self._isolate(self._resolve_role(call, definition, Raider(model=model)), isolated)

    async def _spawn(self, given: AgentArguments, call: Call) -> Result:
        request: wire.HallTool
        if call.was_parked:  # only its key matters now
            return await self.link.invoke(call, wire.RefusedSpawn("the Hall has lost this call"))
        try:
            if (isolation := given.isolation.strip().lower()) not in ("", "none", "worktree"):
                raise ToolError("isolation is `worktree`, or left out")
            definition = self.catalogue().agent(given.subagent_type.strip() or _DEFAULT_AGENT)
            role = self._resolve_role(call, definition, Raider(model=given.model.strip() or None))
            role = self._isolate(role, isolation == "worktree")
            background = given.run_in_background or definition.background
            name = given.name.strip() or None
            request = wire.Spawn(role, given.description, given.prompt, background, name)
        except (RaiderError, ToolError, UnknownAgentError) as error:
            request = wire.RefusedSpawn(well_formed(str(error)))
        return await self.link.invoke(call, request)

    async def _start_mission(self, given: MissionArguments, call: Call) -> Result:
        request: wire.HallTool
        try:
            name = given.name.strip()
            found = find_spawn_target(name, await self.link.raiders(), self.catalogue())
            check_raiders_runner(found, self.catalogue().project, self.job.settings)
            role = self._resolve_role(call, found.definition, found.raider)
            role = replace(role, mode=strictest(role.mode, found.raider.permission_mode or role.mode))
            role = self._isolate(role, self.job.worktree is not None)  # it may outlive the caller's worktree
            if found.raider.all_packs:
                role = _add_packs(
                    role, found.raider.all_packs, self.catalogue().project, self.job.settings.policy
                )
            request = wire.StartMission(role, name, found.slot, given.mission)
        except (RaiderError, ToolError) as error:
            request = wire.RefusedSpawn(well_formed(str(error)))
        return await self.link.invoke(call, request)

    def _isolate(self, role: Role, wanted: bool) -> Role:
        if not (wanted or role.isolated):
            return role
        require_commit(self.catalogue().project)
        return replace(role, isolated=True)

    def _resolve_role(self, call: Call, definition: AgentDefinition | None, asked: Raider) -> Role:
        job, catalogue = self.job, self.catalogue()
        allowed, name = job.role.tools.agents, definition.name if definition else DEFAULT_AGENT

        def warn(message: str) -> None:
            self.report(stream.AgentWarning(message, call=call.label, agent=name))

        if allowed and name not in allowed:
            raise ToolError(f"You may start only these agents: {', '.join(sorted(allowed))}")
        role = resolve_role(
            definition, catalogue, job.settings, warn, parent=job.role,
            runner=asked.runner, engine=asked.engine, model=asked.model,
        )  # fmt: skip
        runner = role.working_runner
        if role.is_outside and runner not in (job.role.working_runner, *self._checked_runners):
            check_runner(role, job.settings, os.environ.get("PATH"))
            self._checked_runners.add(runner)
            # The run's start has announced a definition's runner, but not a raider's.
            if role.logs_in and (asked.runner or job.settings.limits.budget_usd is not None):
                warn(payment_note(runner, job.settings))
        return redact_all(role, job.fingerprints)


def _add_packs(role: Role, names: Sequence[str], root: Path, policy: Policy) -> Role:
    """Adds a raider's own packs to those of its tree."""
    from raider_worker.prompt.packs.selection import PackChoice, select_packs  # few workers ever need it

    choice = PackChoice(added=names, configured=(), detect=False)
    packs = select_packs(root, Path.home(), os.environ, choice, read_rule_check(root, policy))
    own = [pack for pack in packs.active if pack.name in names]
    return replace(role, project=with_packs(role.project, own))
