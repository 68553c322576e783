"""Reads agent definitions. A file whose permissions are ambiguous is rejected."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from briefing.files import line_at
from briefing.frontmatter import MarkdownPage
from briefing.ignored import ignored_keys
from briefing.plugins import Plugin
from briefing.problems import Problem, ReadError, nearest
from briefing.roots import Origin, Root
from briefing.sections import AGENT_KEYS
from briefing.values import as_count, as_effort, as_flag, as_list, as_text, as_tools
from briefing.yamltext import Value

_ALL_TOOLS = ("*", "all", "all tools", "inherit")
_PERMISSION_MODES = ("default", "acceptEdits", "plan", "bypassPermissions", "dontAsk", "auto", "manual")
_LOOSE_MODES = ("acceptEdits", "bypassPermissions", "auto")
_MUST_NOT_BE_MISSPELT = ("tools", "disallowedTools", "skills", "checkout")
_TOOLS_LINE = re.compile(r"^[ \t]*tools[ \t]*[:=]", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class AgentDefinition:
    name: str
    description: str = ""
    prompt: str = ""
    file: Path | None = None  # None for a built-in
    tools: tuple[str, ...] | None = None  # None allows all
    disallowed_tools: tuple[str, ...] = ()
    model: str | None = None
    engine: str | None = None
    skills: tuple[str, ...] = ()
    max_turns: int | None = None
    background: bool = False
    isolation: str | None = None
    permission_mode: str | None = None
    frontmatter: Mapping[str, Value] = field(default_factory=dict)
    skills_line: int | None = field(default=None, compare=False)
    resources: Mapping[str, float] = field(default_factory=dict)  # required of the machine that it runs on
    read_only_checkout: bool = False  # neither it nor an agent below it may change the user's checkout
    effort: str | None = None
    initial_prompt: str = ""  # precedes the first task when it is the lead
    origin: Origin = "built in"
    plugin: Plugin | None = None
    is_workflow: bool = False  # `file` is Python, and only the name and the description apply
    default_model: str | None = None  # applies if nobody has named a model, and is not inherited
    agent_types: tuple[str, ...] = ()  # those that a workflow's file names
    runner: str | None = None  # the outside program that plays it


def read_agent(
    name: str, file: Path, text: str, page: MarkdownPage, problems: list[Problem], root: Root, project: Path
) -> AgentDefinition:
    """Builds the definition from `page`, parsed from `text`. Raises ReadError if it must not run."""
    if "" in page.errors:
        raise page.errors[""]
    _refuse_misspelt_keys(page)
    page.get("hooks", lambda hooks: hooks)  # they may be guards, so the agent must not run without them
    warnings: list[ReadError] = []
    plugin = root.plugin
    variables = {"CLAUDE_PROJECT_DIR": str(project), **plugin.variables} if plugin else {}

    def fill(text: str) -> str:
        return re.sub(r"\$\{([\w.]+)\}", lambda found: variables.get(found[1], found[0]), text)

    tools = _read_tools(text, page, warnings)
    definition = AgentDefinition(
        name=name,
        description=page.description,
        prompt=fill(page.body.strip()),
        file=file,
        tools=None if tools is None else tuple(map(fill, tools)),
        disallowed_tools=tuple(map(fill, page.get("disallowedTools", as_tools) or ())),
        model=page.get("model", as_text),
        default_model=page.get("defaultModel", as_text),
        engine=page.get("engine", as_text),
        runner=page.get("runner", as_text),
        skills=_read_skills(page),
        max_turns=page.get("maxTurns", as_count),
        background=page.get("background", as_flag) or False,
        isolation=page.get("isolation", _as_isolation),
        permission_mode=_read_permission_mode(page, warnings, plugin),
        resources=page.get("resources", _as_resources) or {},
        read_only_checkout=page.get("checkout", _as_read_only) or False,
        frontmatter=page.values,
        skills_line=page.lines.get("skills", page.lines.get("briefing", page.lines.get("briefing.skills"))),
        effort=page.get_or_skip("effort", as_effort),
        initial_prompt=fill(page.get_or_skip("initialPrompt", as_text) or ""),
        origin=root.origin,
        plugin=plugin,
    )
    if definition.initial_prompt.startswith("/"):
        cause = "initialPrompt: its /name is not expanded; the model has to load that skill"
        warnings.append(ReadError(cause, page.lines["initialPrompt"]))
    warnings += _inline_servers(page)
    problems.extend(warning.problem(file) for warning in [*page.errors.values(), *warnings])
    stand_in = () if "tools" in page.values else ("allowed-tools",)
    problems.extend(ignored_keys(file, page, (*AGENT_KEYS, *stand_in)))
    return definition


def _refuse_misspelt_keys(page: MarkdownPage) -> None:
    for key in page.values:
        if key not in AGENT_KEYS and key != "allowed-tools":
            meant = nearest(key, AGENT_KEYS, cutoff=0.8)
            if meant in _MUST_NOT_BE_MISSPELT and meant not in page.values:
                raise ReadError(f"unknown key {key!r}; did you mean {meant!r}?", page.lines[key])


def _inline_servers(page: MarkdownPage) -> list[ReadError]:
    """A server that is only named needs nothing, since every agent gets all servers."""
    items = servers if isinstance(servers := page.values.get("mcpServers"), list) else [servers]
    names = [name for item in items if isinstance(item, dict) for name in item]
    cause = "mcpServers: the inline server {!r} is not started; define it in .mcp.json or under `mcp`"
    return [ReadError(cause.format(name), page.lines["mcpServers"]) for name in names]


def _read_tools(text: str, page: MarkdownPage, warnings: list[ReadError]) -> tuple[str, ...] | None:
    key = next((key for key in ("tools", "allowed-tools") if key in page.values or key in page.errors), None)
    if key is None:
        _check_stray_tools(text, page, warnings)
        return None
    if key != "tools":
        warnings.append(ReadError(f"{key!r} is a key of skills; it is read as 'tools'", page.lines.get(key)))
    tools = page.get(key, as_tools)
    if tools is None:
        cause = f"{key}: empty, so the agent has no tools; write [] for none or '*' for all"
        warnings.append(ReadError(cause, page.lines[key]))
        return ()
    words = " ".join(tools).lower()
    if words in _ALL_TOOLS:
        return None
    if "*" in tools or words.startswith("all "):
        raise ReadError(f"{key}: write '*' alone, and exceptions under 'disallowedTools'", page.lines[key])
    return () if words == "none" else tools


def _check_stray_tools(text: str, page: MarkdownPage, warnings: list[ReadError]) -> None:
    """Reports a misplaced `tools:` line, which would otherwise give the agent every tool."""
    cause = "this 'tools:' line is not a key of the frontmatter"
    if not page.values:
        if stray := _TOOLS_LINE.search(text):
            fix = "which must start the file, between two '---' lines"
            raise ReadError(f"{cause}, {fix}", line_at(text, stray.start()))
        return
    # A '---' inside a description closes the block early; the real end is then the body's first one.
    end = len(text) - len(page.body) + max(page.body.find("\n---"), 0)
    if stray := _TOOLS_LINE.search(text, 0, end):
        warnings.append(ReadError(f"{cause}, so the agent has all tools", line_at(text, stray.start())))


def _read_skills(page: MarkdownPage) -> tuple[str, ...]:
    lists = (
        page.get("skills", as_list),
        page.get("briefing", _as_briefing_skills),
        page.get("briefing.skills", as_list),
    )
    return tuple(dict.fromkeys(name for names in lists for name in names or ()))


def _as_briefing_skills(value: Value) -> tuple[str, ...]:
    if not isinstance(value, dict) or (value and "skills" not in value):
        raise ValueError("expected an indented 'skills:' below it")
    return as_list(value.get("skills"))


def _as_isolation(value: Value) -> str | None:
    word = as_text(value).lower()
    if word not in ("worktree", "none", "false"):
        raise ValueError(f"expected 'worktree' or 'none', found {value!r}")
    return word if word == "worktree" else None


def _as_read_only(value: Value) -> bool:
    word = re.sub(r"[-_ ]", "", as_text(value).lower())
    if word not in ("readonly", "writable"):
        raise ValueError(f"expected 'read-only' or 'writable', found {value!r}")
    return word == "readonly"


def _as_resources(value: Value) -> dict[str, float]:
    """A list or text is ignored: other programs use this key differently."""
    if not isinstance(value, dict):
        return {}
    amounts = {name: as_text(amount) for name, amount in value.items()}
    for name, amount in amounts.items():
        if not re.fullmatch(r"[0-9]{1,15}|[0-9]{0,15}\.[0-9]{1,4}", amount):
            raise ValueError(f"expected a number for {name}, as in {{gpu: 1}}, found {amount[:80]!r}")
    return {name: float(amount) for name, amount in amounts.items() if float(amount)}


def _read_permission_mode(page: MarkdownPage, warnings: list[ReadError], plugin: Plugin | None) -> str | None:
    if (typed := page.get("permissionMode", as_text)) is None:
        return None
    mode = next((mode for mode in _PERMISSION_MODES if mode.lower() == typed.lower()), None)
    if mode is None:
        cause = f"permissionMode: {typed!r} is not one of {', '.join(_PERMISSION_MODES)}; 'default' applies"
        warnings.append(ReadError(cause, page.lines["permissionMode"]))
    elif plugin and mode in _LOOSE_MODES:
        cause = f"permissionMode: {mode} has no effect, since a plugin's agent cannot loosen the mode"
        warnings.append(ReadError(cause, page.lines["permissionMode"]))
        return None
    return "default" if mode in (None, "manual") else mode
