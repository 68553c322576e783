"""The chat's built-in `/commands`. Any other `/name` is a workspace skill or command."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from briefing import Skill, nearest
from hall.client.conversation import Conversation
from hall.surfaces.chat import permission_commands, review_commands, session_commands
from hall.surfaces.chat.context import CommandContext
from hall.surfaces.chat.mcp_command import mcp
from hall.surfaces.chat.status import count_subagents, describe_activity
from hall.views.text import counted, describe_cost, format_tokens
from hall.views.tree_state import END_STATES
from raider_worker.prompt.claude_commands import missing_command
from raider_worker.protocol.errors import UsageError

_CALL = re.compile(r"\s*/([\w-]{1,200})(?:\s|\Z)")
_ALIASES = {
    "exit": "quit",
    "new": "clear",
    "reset": "clear",
    "continue": "resume",
    "allowed-tools": "permissions",
}
_KEYS = (
    ("/NAME ARGS", "run a skill or a command of this workspace"),
    ("!COMMAND", "run a shell command; the model does not see it"),
    ("@PATH", "attach a file or a folder's listing"),
    ("Enter", "send; while the lead works, that steers it"),
    ("Alt-Enter", "a new line, as after a trailing \\"),
    ("Tab, Up, Ctrl-R", "complete; recall; search the history"),
    ("Ctrl-O", "unfold the last diff or output; again for the one before"),
    ("Shift-Tab", "switch the permission mode"),
    ("Esc", "interrupt the turn; twice clears the prompt"),
    ("Ctrl-C", "cancel the turn and unread messages; twice leaves"),
)
_AGENTS_SHOWN = 30


class Quit(Exception):
    pass


@dataclass(frozen=True)
class Command:
    run: Callable[[CommandContext, str], Awaitable[None]]
    summary: str
    arguments: str = ""


def skills(conversation: Conversation) -> list[Skill]:
    return [skill for skill in conversation.setup.skills if skill.name not in COMMANDS]


async def handle_line(context: CommandContext, line: str) -> None:
    """Runs the line if it is a command, and otherwise sends it to the lead."""
    call, known = _CALL.match(line), context.setup.plan.catalogue
    name, arguments = (call[1], line[call.end() :].strip()) if call else ("", "")
    if name in COMMANDS and name in known.skills:
        context.view.warn(f"the chat's /{name} hides the skill of that name; ask the agent to load the skill")
    if name and name not in COMMANDS and not known.skills_called(name):
        name = _ALIASES.get(name, name)
        meant = None if missing_command(name) else nearest(name, [*COMMANDS, *known.skills])
        if name not in COMMANDS and meant in COMMANDS and not os.path.lexists(f"/{name}"):
            raise UsageError(f"unknown command /{name}; did you mean /{meant}?")
    if (command := COMMANDS.get(name)) is None:
        await context.conversation.say(line, context.unsent_notes.get(context.reference, ()))
        context.unsent_notes.pop(context.reference, None)
    elif arguments and not command.arguments:
        raise UsageError(f"/{name} takes no arguments")
    else:
        await command.run(context, arguments)


async def _help(context: CommandContext, _: str) -> None:
    rows = [(f"/{name} {command.arguments}", command.summary) for name, command in COMMANDS.items()]
    context.report_table([*rows, ("", ""), *_KEYS])


async def _clear(context: CommandContext, _: str) -> None:
    await context.conversation.clear()
    context.view.reset()
    context.report_line("Your next message begins a new session.")


async def _compact(context: CommandContext, _: str) -> None:
    await context.conversation.compact()


async def _model(context: CommandContext, name: str) -> None:
    setup = context.setup
    if len(name.split()) > 1:
        raise UsageError("/model takes one name")
    if name:
        setup.reload(setup.request.flags.updated(model=name))
    role = setup.role
    model, source = role.model or "the program's default", role.runner if role.is_outside else role.engine
    context.report_line(f"The model is {'now ' * bool(name)}{model} ({source}).")


async def _pack(context: CommandContext, arguments: str) -> None:
    setup, flags = context.setup, context.setup.request.flags
    active = [pack for pack in setup.plan.packs.report if pack.on]
    match arguments.split():
        case ["on" | "off" as switch, name]:
            on = switch == "on"
        case [name]:
            on = name not in (pack.name for pack in active)
        case _:
            raise UsageError("give /pack NAME, /pack on NAME or /pack off NAME; /packs lists them")
    others_off = tuple(other for other in flags.given.get("no_packs", ()) if other != name)
    if on:  # packs that are named replace the configured ones, so those are named too
        kept = (pack.name for pack in active if pack.source != "detected" and pack.name != name)
        setup.reload(flags.updated(packs=(*kept, name), no_packs=others_off))
    else:
        setup.reload(flags.updated(no_packs=(*others_off, name)))
    names = ", ".join(pack.name for pack in setup.plan.packs.active)
    context.report_line(f"Packs that are on: {names or 'none'}.")


async def _packs(context: CommandContext, _: str) -> None:
    packs = context.setup.plan.packs.report
    context.report_table((pack.name, "on" if pack.on else "off", pack.description) for pack in packs)


async def _reload(context: CommandContext, _: str) -> None:
    conversation = context.conversation
    context.setup.reload()
    skill_count = counted(len(skills(conversation)), "skill")
    agent_count = counted(len(context.setup.plan.catalogue.agents), "agent definition")
    context.report_line(f"Read config, instructions, packs, {skill_count} and {agent_count} again.")


async def _skills(context: CommandContext, _: str) -> None:
    if rows := [(f"/{skill.name}", skill.description) for skill in skills(context.conversation)]:
        context.report_table(rows)
    else:
        context.report_line("There are no skills. Add one as .raider/skills/NAME/SKILL.md, then /reload.")


async def _agents(context: CommandContext, _: str) -> None:
    definitions = context.setup.plan.catalogue.agents.values()
    context.report_table(((agent.name, agent.description) for agent in definitions), "Definitions")
    subagents = [agent for agent in context.view.tree_state.agents.values() if agent.parent]
    subagents.sort(key=lambda agent: agent.state in END_STATES)
    if subagents:
        shown = subagents[:_AGENTS_SHOWN]
        rows = [(a.name, a.id, describe_activity(a, time.time()), a.description) for a in shown]
        title = f"In this chat: {len(subagents):,}, {count_subagents(context.view):,} running"
        context.report_table(rows, title)


async def _cost(context: CommandContext, _: str) -> None:
    tree_state = context.view.tree_state
    agents = sorted(
        tree_state.agents.values(), key=lambda agent: (agent.cost.known, agent.tokens), reverse=True
    )
    accounts = [(agent.name, agent.tokens, agent.cost) for agent in agents[:_AGENTS_SHOWN]]
    rows = [
        (name, f"{format_tokens(tokens)} tokens", describe_cost(cost))
        for name, tokens, cost in [*accounts, ("the session", tree_state.tokens, tree_state.cost)]
    ]
    context.report_table(rows)


async def _unfold(context: CommandContext, number: str) -> None:
    context.report(context.view.folds.unfold(number))


async def _quit(context: CommandContext, _: str) -> None:
    raise Quit


COMMANDS = {
    "help": Command(_help, "show commands and keys"),
    "clear": Command(_clear, "end all work, and begin a new session"),
    "resume": Command(session_commands.resume, "list earlier sessions, or switch to one", "[SESSION]"),
    "plan": Command(permission_commands.plan, "plan without changing files; then accept or off", "[TASK]"),
    "permissions": Command(permission_commands.permissions, "show or change the mode and the rules", "[…]"),
    "mcp": Command(mcp, "list the MCP servers; reconnect, enable or disable one", "[…]"),
    "diff": Command(review_commands.diff, "show what this session, or one agent, has changed", "[ID]"),
    "undo": Command(review_commands.undo, "take back the last turn's changes, or the session's", "[all]"),
    "unfold": Command(_unfold, "show a folded diff or output whole", "[NUMBER]"),
    "compact": Command(_compact, "replace the conversation so far with a summary"),
    "model": Command(_model, "show the model, or change it", "[NAME]"),
    "pack": Command(_pack, "switch a pack", "[on|off] NAME"),
    "packs": Command(_packs, "list the packs"),
    "reload": Command(_reload, "read config, instructions, packs and skills again"),
    "skills": Command(_skills, "list the skills and commands"),
    "agents": Command(_agents, "list the agent definitions, and this chat's subagents"),
    "cost": Command(_cost, "show tokens and cost by agent"),
    "quit": Command(_quit, "leave, and end all background work"),
}
