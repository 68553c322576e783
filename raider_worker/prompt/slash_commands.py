"""Expands a task of the form `/name args` into a command's or skill's text."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from briefing import Catalogue, ReadError, Skill, nearest
from raider_worker.prompt.attachments import attachments
from raider_worker.prompt.claude_commands import missing_command
from raider_worker.prompt.runner_choice import pick_for
from raider_worker.prompt.skill_text import SkillText, prepare_skill
from raider_worker.prompt.tool_choice import narrow, widen
from raider_worker.prompt.trust import readable_folders
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, UsageError
from raider_worker.protocol.markup import escape, unescape
from raider_worker.protocol.policy import Rule
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings

NO_SESSION = "no-session"
MAX_STACKED = 6  # commands at the start of one task, as in Claude Code
# Only the worker knows the session. Unicode keeps these noncharacters for a program's internal use.
_SESSION_MARK = "\ufdd0session\ufdd0"
_CALL = re.compile(r"[\s\ufeff]*/([^\s/]+)(?:\s|\Z)")
_HEAD = re.compile(
    r"<command-message>.*\n<command-name>/(.*)</command-name>(?:\n<command-args>((?s:.*?))</command-args>)?"
)
_APPENDED = re.compile(r'\n\n<(?:attachment path|hook-context event|worktree directory)="')
_NAME = re.compile(r"\w[\w:-]*")


def apply_command(
    task: str,
    role: Role,
    catalogue: Catalogue,
    settings: Settings,
    root: Path,
    warn: Callable[[str], None] = lambda _: None,
) -> tuple[str, Role]:
    if not (call := _CALL.match(task)) or (call[1].startswith("mcp__") and settings.servers):
        return task, role  # the worker expands an MCP server's prompt
    if not (skill := _find(call[1], catalogue, role.project.bare)):
        return task, role
    (skills, arguments), usual = (
        _stack(skill, task[call.end() :].strip(), catalogue),
        role.without_overrides(),
    )
    ready = [_prepare(skill, arguments, usual, catalogue, settings, root, warn) for skill in skills]
    head = "\n".join(command_head(skill.name, arguments) for skill in skills)
    text, note = "\n\n".join(one.text for one in ready), _noting(skill, warn)
    attached = attachments(text, root, settings.policy, note, readable_folders(catalogue))
    prompt = "\n\n".join([head, text, *attached])
    return well_formed(prompt), _role_for(skills, ready, usual, settings, warn)


def command_head(name: str, arguments: str) -> str:
    fields = {"message": name, "name": f"/{name}", "args": arguments}
    return "\n".join(
        f"<command-{tag}>{escape(value)}</command-{tag}>" for tag, value in fields.items() if value
    )


def expanded_commands(task: str) -> list[tuple[str, str]]:
    """The name and the arguments of each `/name` that was expanded to make this task."""
    found, at = [], 0
    while head := _HEAD.match(task, at):
        found.append((unescape(head[1]), unescape(head[2] or "")))
        at = head.end() + 1
    return found


def as_typed(task: str) -> str:
    """What the user wrote for a journaled task: without a command's body, or what was appended."""
    if commands := expanded_commands(task):
        return " ".join([*(f"/{name}" for name, _ in commands), commands[-1][1]]).rstrip()
    return _APPENDED.split(task, 1)[0]


def fill_session(text: str, session: str | None) -> str:
    return text.replace(_SESSION_MARK, session or NO_SESSION)


def _find(name: str, catalogue: Catalogue, bare: bool) -> Skill | None:
    """None if `/name` is a path, such as `/tmp` or `/index.html`."""
    names = catalogue.skills_called(name)
    if not names and (not _NAME.fullmatch(name) or os.path.lexists(f"/{name}")):
        return None
    if bare:
        raise UsageError(f"/{name} cannot be used with --bare, which leaves out commands and skills")
    typeable = [one for one in names if one not in catalogue.skills or catalogue.skills[one].user_invocable]
    if len(typeable) > 1:
        raise UsageError(f"several plugins have /{name}; use one of /{', /'.join(sorted(typeable))}")
    name = next(iter(typeable or names), name)
    skill = catalogue.resolve(name)
    if error_text := catalogue.skill_fault(name):
        raise ConfigError(f"/{name} cannot be used: {error_text}")
    if skill is None and (advice := missing_command(name)):
        raise UsageError(advice)
    if skill is None:
        meant = nearest(name, (known.name for known in catalogue.skills.values() if known.user_invocable))
        hint = f"did you mean /{meant}?" if meant else "`hall doctor` lists the commands and skills."
        raise UsageError(f"unknown command /{name}; {hint} If it is not a command, put a word before it.")
    if not skill.user_invocable:
        raise UsageError(f"/{name} can be loaded only by the model: {skill.file} has user-invocable: false")
    return skill


def _stack(first: Skill, rest: str, catalogue: Catalogue) -> tuple[list[Skill], str]:
    """The skills of `/a /b text`, and the text that each of them gets. A forked skill stands alone."""
    skills = [first]
    while len(skills) < MAX_STACKED and (call := _CALL.match(rest)):
        named = filter(None, map(catalogue.resolve, catalogue.skills_called(call[1])))
        found = [skill for skill in named if skill.user_invocable]
        if len(found) != 1 or any(one.frontmatter.get("context") == "fork" for one in (first, *found)):
            break
        skills, rest = [*skills, *found], rest[call.end() :].strip()
    return skills, rest


def _noting(skill: Skill, warn: Callable[[str], None]) -> Callable[[str], None]:
    return lambda message: warn(f"/{skill.name}: {message}")


def _prepare(
    skill: Skill,
    arguments: str,
    role: Role,
    catalogue: Catalogue,
    settings: Settings,
    root: Path,
    warn: Callable[[str], None],
) -> SkillText:
    note = _noting(skill, warn)
    try:
        ready = prepare_skill(
            skill,
            arguments,
            root=root,
            session=_SESSION_MARK,
            trusted=settings.trusted,
            has_shell=lambda allowed: widen(role.tools, allowed).allows("bash"),
            warn=note,
            effort=role.effort or settings.endpoints[role.engine].options.get("reasoning_effort"),
        )
    except ReadError as error:
        raise ConfigError(f"/{skill.name} cannot be used: {error.problem(skill.file)}") from None
    for problem in catalogue.warnings_for(skill):
        note(str(problem))
    return ready


def _role_for(
    skills: list[Skill], texts: list[SkillText], usual: Role, settings: Settings, warn: Callable[[str], None]
) -> Role:
    """The last model and effort win, and no command gives back a tool that another takes away."""
    role = usual
    for skill, ready in zip(skills, texts, strict=True):
        role = replace(
            role,
            commands=role.commands + ready.commands,
            allow=role.allow + tuple(Rule(text, f"the skill {skill.name}") for text in ready.allowed_tools),
            command_effort=skill.effort or role.command_effort,
            model=pick_for(role, settings, skill.model, _noting(skill, warn)),
            tools=widen(role.tools, ready.allowed_tools),
        )
    tools = narrow(role.tools, tuple(rule for ready in texts for rule in ready.disallowed_tools))
    return replace(
        role,
        tools=tools,
        usual_model=usual.model if role.model != usual.model else None,
        usual_tools=usual.tools if tools != usual.tools else None,
    )
