"""Finds the permission rules that do less than their author may think."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from briefing import Catalogue, nearest
from hall.config import origins
from hall.config.entries import Entry, Ignored
from hall.config.hall_file.reader import read_hall_config
from hall.config.resolve import Resolver
from raider_worker.permissions import paths
from raider_worker.permissions.readings import (
    MAX_GUESSED,
    as_grant,
    as_restrictions,
    listed_paths,
    restricted_patterns,
)
from raider_worker.permissions.rules import (
    READ_TOOLS,
    ParsedRule,
    is_valid_rule,
    matches_pattern,
    matches_words,
)
from raider_worker.prompt.tool_choice import nearest_tool
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.policy import Policy, Rule
from raider_worker.protocol.settings import Sandbox
from raider_worker.protocol.tool_names import BUILT_IN_TOOLS, portable_name

# Claude Code's tools that agents do not have here, so that a rule against one has nothing to stop.
_ABSENT_TOOLS = re.compile(
    r"Artifact|Cd|Cron(?:Create|Delete|List)|EndConversation|(?:Enter|Exit)(?:PlanMode|Worktree)|ListAgents"
    r"|LSP|Monitor|PowerShell|PushNotification|RemoteTrigger|ReportFindings|ScheduleWakeup|SendUserFile"
    r"|ShareOnboardingGuide|TodoRead|WaitForMcpServers|Workflow"
)
_NO_REGEX = "looks like a regular expression, but a rule has only wildcards such as *"
_PATH_MISTAKES = {
    r"^!": "makes no exception: `!` has no meaning in a rule",
    r"^\^|\$$|\.[*+]\\\.|\\[dsw]\b|[@+?*!]\(|\([^()|]*\|": _NO_REGEX,
    r"\$(?!\{?(?:HOME|PWD|CLAUDE_PROJECT_DIR)\}?/)\{?[A-Z_]{2}|%\w+%|^~\w": "has an unexpanded variable",
    r"^[A-Za-z]:[\\/]": "names a Windows drive",
}
_COMMAND_MISTAKES = {
    r"^\^|\\[sb][+*]?(?![a-z])|(?:^| )[a-z-]+\.[*+]|\w\|\w": _NO_REGEX,
    r"^(?:rm|mv|cp|dd|chmod|chown|kill|sudo|curl|wget|ssh|scp|git|gh|npm|npx|pip|docker|kubectl|terraform|aws)"
    r"(?: -[\w-]+)*$": "matches only that command with no further word; end it with :* to match any",
}
_ASSIGNS = re.compile(r"(?:export|declare|readonly)[: ]?\*|(?:export |env )?(\w+)=")
_AGENT_PARAMETER = re.compile(r"(?:description|prompt|run_in_background|name|model|isolation)\s*:")
_OUTSIDE_SEARCH = "binds sandboxed commands only inside the repository, where `**` is searched"


class _Finding(NamedTuple):
    text: str  # a clause that follows "which"
    warns: bool = True


def check_rules(
    resolver: Resolver, catalogue: Catalogue, policy: Policy, sandbox: Sandbox | None
) -> list[Ignored]:
    context = paths.path_context(resolver.config.root, policy.directories, None)
    found = _Checker(resolver, catalogue, policy, context).findings(sandboxed=sandbox is not None)
    return [
        origins.note(entry, f"has {item}, which {one.text}", warns=one.warns)
        for entry, item, one in found
        if one
    ]


@dataclass
class _Checker:
    resolver: Resolver
    catalogue: Catalogue
    policy: Policy
    context: paths.PathContext

    def findings(self, *, sandboxed: bool) -> Iterator[tuple[Entry, str, _Finding | None]]:
        stack, root = self.resolver.stack, self.resolver.config.root
        for entry in (*stack("permissions.deny"), *stack("permissions.ask"), *self._definitions()):
            for rule in origins.rules_of(entry, root):
                yield entry, rule.text, self._restriction(rule, entry)
                if sandboxed and entry.key == "permissions.deny" and as_grant(rule).is_for_files:
                    yield entry, rule.text, self._search(as_grant(rule).pattern)
        for entry in stack("permissions.allow"):
            yield from (
                (entry, rule.text, self._grant(as_grant(rule))) for rule in origins.rules_of(entry, root)
            )
        for entry in (*stack("sandbox_deny_read"), *stack("sandbox_deny_write")) if sandboxed else ():
            yield from ((entry, path, self._search(re.sub("^/", "//", path))) for path in entry.value)

    def _definitions(self) -> Iterator[Entry]:
        """Only their patterns: a tool's name is checked when the agent starts."""
        for agent in self.catalogue.agents.values():
            if rules := tuple(text for text in agent.disallowed_tools if "(" in text and is_valid_rule(text)):
                yield Entry("disallowedTools", rules, f"agent {agent.name}", file=agent.file)

    def _grant(self, rule: ParsedRule) -> _Finding | None:
        if not (_is_built_in(rule) or rule.name.startswith("mcp__") or _ABSENT_TOOLS.fullmatch(rule.name)):
            return _typo(rule.name)
        if rule.applies_to("bash") and _sets_variable(rule.pattern):
            return _Finding("cannot allow setting a variable, except a harmless one; allow the exact command")
        if rule.is_for_files and rule.pattern.startswith(("//", "~/", "../")):
            top = self._real(rule.pattern.partition("*")[0])
            if not (self.context.contains(top) or paths.is_within(self.context.root.real, top)):
                return _Finding("cannot let the file tools leave the workspace; add the folder to it", False)
        return None

    def _restriction(self, rule: Rule, entry: Entry) -> _Finding | None:
        readings = as_restrictions(rule)
        typed, patterns = readings[0], [one.pattern for one in readings]
        if typed.name.startswith("mcp__"):
            layers = self.resolver.stack("mcp", withheld=True)
            servers = [portable_name(name) for layer in layers for name in layer.value]
            return _missing("MCP server", [typed.name.split("__")[1]], servers, entry)
        if not _is_built_in(typed):
            return self._unknown_tool(typed.name)
        if not 0 < len(typed.pattern) <= MAX_GUESSED:
            return None
        if typed.is_for_files:
            return self._path(typed, patterns)
        if typed.applies_to("bash"):
            return self._command(typed.pattern, patterns)
        if typed.applies_to("skill"):
            return _missing("skill", patterns, self.catalogue.skills, entry)
        if typed.applies_to("agent") and not _AGENT_PARAMETER.match(typed.pattern):
            return _missing("agent", patterns, [*self.catalogue.agents, *self._raiders()], entry)
        return None

    def _unknown_tool(self, name: str) -> _Finding | None:
        if _ABSENT_TOOLS.fullmatch(name):
            return _Finding("names a tool that agents do not have here", False)
        if name.startswith(("*", "mcp*")):
            return None
        # Once the plugins are loaded, the lead checks whether one of them brings the tool.
        hint = "a file needs Read(...) and a command Bash(...)"
        return _typo(name) or _Finding(f"names no built-in tool; {hint}", not self.resolver.plugins())

    def _path(self, typed: ParsedRule, patterns: list[str]) -> _Finding | None:
        if any(map(typed.applies_to, READ_TOOLS)) and not typed.applies_to("read_file"):
            return _Finding(f"stops only calls that name that path; write Read({typed.pattern})")
        if any(" " in text for text in listed_paths(typed.pattern)):
            compiled = (
                paths.PathPattern(one, self.context, restricts=True) for one in patterns if " " in one
            )
            if not any(pattern.matches_below("/", paths.DirectoryScanner()) for pattern in compiled):
                return _Finding("has a path with a space that matches no file; write a rule for each path")
        return _mistake(_PATH_MISTAKES, typed.pattern)

    def _command(self, typed: str, patterns: list[str]) -> _Finding | None:
        if not (finding := _mistake(_COMMAND_MISTAKES, typed)):
            return None
        others = set(restricted_patterns("bash", self.policy.deny + self.policy.ask)).difference(patterns)
        return None if any(matches_words(other, f"{typed} x") for other in others) else finding

    def _search(self, pattern: str) -> _Finding | None:
        start, stars, rest = pattern.partition("/**/")
        if not (stars and rest.strip("*/") and pattern.startswith(("//", "~/"))):
            return None
        return (
            None if paths.is_within(self._real(start), self.context.checkout()) else _Finding(_OUTSIDE_SEARCH)
        )

    def _real(self, pattern: str) -> str:
        path = re.sub("^~", lambda _: self.context.home.written, paths.unescape(pattern))
        return paths.locate(self.context.root.real, path).real

    def _raiders(self) -> Iterator[str]:
        with suppress(ConfigError):
            yield from read_hall_config(self.resolver.config.root).raiders


def _is_built_in(rule: ParsedRule) -> bool:
    return any(map(rule.applies_to, BUILT_IN_TOOLS))


def _sets_variable(pattern: str) -> bool:
    """Whether a pattern with a wildcard is meant for an assignment that no such pattern covers."""
    if not ("*" in pattern and (found := _ASSIGNS.match(pattern))):
        return False
    from raider_worker.permissions.shell.script import Script  # the parser is slow to load

    return Script(f"{found[1] or 'ANY'}=1 true").opaque


def _typo(name: str) -> _Finding | None:
    return (
        _Finding(f"names no built-in tool; did you mean {meant}?") if (meant := nearest_tool(name)) else None
    )


def _mistake(mistakes: dict[str, str], pattern: str) -> _Finding | None:
    return next((_Finding(text) for sign, text in mistakes.items() if re.search(sign, pattern)), None)


def _missing(kind: str, patterns: Iterable[str], known: Iterable[str], entry: Entry) -> _Finding | None:
    """A rule in the user's own files may be meant for another workspace, unless it looks like a typo."""
    wanted, names = [pattern.removeprefix("/").partition(" ")[0] for pattern in patterns], list(known)
    if "*" in wanted or any(
        matches_pattern(*pair) or matches_words(*pair) for pair in product(wanted, names)
    ):
        return None
    if meant := nearest(wanted[0].rstrip(":*,"), names, cutoff=0.75):
        return _Finding(f"matches no {kind}; did you mean {meant}?")
    return _Finding(f"matches no {kind} of this workspace", entry.from_project or entry.file is None)
