"""The system prompt. It holds nothing that differs between requests or siblings, so provider caches hit."""

from briefing.builtin import BUILT_IN
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.markup import element, empty_element
from raider_worker.protocol.model import ToolSpec
from raider_worker.protocol.role import Role
from raider_worker.protocol.tool_names import SKILL, STRUCTURED_OUTPUT, WRITE_TOOLS
from raider_worker.protocol.worktree import Worktree

_WORK = """\
You are an agent that works on a software project through tools. Keep going until the task is done. \
Read a file before you change it, keep changes small, and check that they work. \
Run nothing irreversible unless you were asked to. Say plainly what you did and what you could not do."""

_LEAD = "Your last message is your answer to the user."

_SUBAGENT = """\
Another agent gave you this task and sees only your last message, so make that a complete report."""

_STRUCTURED = f"""\
A program reads your answer, and it sees none of your text. When the work is done, give the answer by \
calling the tool {STRUCTURED_OUTPUT}."""

_MAIL = """\
The Hall is the program that runs you and any other agents. \
Text inside <task-notification> or <agent-message> comes from an agent or a command, not from the user."""

_WORKTREE = """\
You work in a git worktree of your own, on a branch of your own; your task names both. Use relative paths: \
the user's checkout and other worktrees are closed to you. Never stash or switch branches."""
_COMMIT = (
    " Commit your changes. Whatever is left when you finish is committed for you, except new build output."
)

_SKILLS = """\
When one of these skills fits your task and its text is not in the conversation yet, \
load it with the skill tool before you act:"""

# As in Claude Code, these built-in subagents start without its instruction files, which keeps them cheap.
_WITHOUT_MEMORY = {(agent.name, agent.prompt) for agent in BUILT_IN if agent.name in ("Explore", "Plan")}


def build_system_prompt(
    role: Role,
    root: str,
    tools: list[ToolSpec],
    *,
    lead: bool,
    isolated: bool = False,
    can_commit: bool = True,
    tools_note: str = "",
) -> str:
    """`tools_note` replaces the list of tools, for an outside program, which has tools of its own."""
    project, names = role.project, {tool.name for tool in tools}
    commits = can_commit and bool(names & {*WRITE_TOOLS})
    location = _WORKTREE + _COMMIT * commits if isolated else f"Working directory: {root}"
    briefed = {f"- {name}" for name in role.briefed_skills}
    skills = [line for line in project.skills.splitlines() if line.partition(": ")[0] not in briefed]
    signatures = "\n".join(f"- {_signature(tool)}" for tool in tools)
    packs = [pack for pack in project.packs if lead or pack.group != "persona"]
    parts = [
        role.prompt or (_WORK if project.custom_instructions is None else ""),
        project.custom_instructions or project.instructions,
        project.memory if lead or (role.agent, role.prompt) not in _WITHOUT_MEMORY else "",
        project.included,
        project.preferences,
        project.style if lead else "",
        "\n".join([_SKILLS, *skills]) if skills and SKILL in names else "",
        f"{_STRUCTURED if role.schema is not None else _LEAD if lead else _SUBAGENT}\n{_MAIL}",
        f"{location}\n" + (tools_note or (f"Your tools:\n{signatures}" if tools else "You have no tools.")),
        *(f"### Pack: {pack.name}\n\n{pack.text}" for pack in packs),
    ]
    return "\n\n---\n".join(filter(None, parts))


def worktree_note(worktree: Worktree) -> str:
    """Names the worktree. Sent with the task, since the system prompt must not differ between siblings."""
    location = {"directory": worktree.root, "branch": worktree.branch}
    notes = "\n".join(worktree.notes)
    return well_formed(
        element("worktree", notes, **location) if notes else empty_element("worktree", **location)
    )


def _signature(tool: ToolSpec) -> str:
    required = list(tool.input_schema.get("required") or ())
    optional = sorted(set(tool.input_schema.get("properties") or ()) - set(required))
    return f"{tool.name}({', '.join([*required, *(f'[{name}]' for name in optional)])})"
