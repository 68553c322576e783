"""Builds a run's tools and loads its plugins."""

import dataclasses
from collections.abc import Callable, Iterable
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from briefing import Catalogue, Skill
from briefing.locations import project_folders
from raider_worker.hooks.session import HookedRun, HookSession
from raider_worker.permissions.decision import is_tool_denied
from raider_worker.permissions.frozen_writes import FrozenWrites
from raider_worker.permissions.gate import Gate, policy_of
from raider_worker.permissions.unmatched_rules import unmatched_rules
from raider_worker.plugins.base import Host
from raider_worker.plugins.pipeline import Pipeline
from raider_worker.prompt.roles import load_catalogue
from raider_worker.prompt.trust import readable_folders
from raider_worker.protocol import stream
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings
from raider_worker.protocol.tool_names import matches_any
from raider_worker.system.state_paths import SAVED, real_location
from raider_worker.system.worktree_bounds import own_directories
from raider_worker.tools.ask_user import ask_tool
from raider_worker.tools.base import Tool
from raider_worker.tools.board_and_merge import team_tools
from raider_worker.tools.catalogue_search import with_search
from raider_worker.tools.files.read_write import file_tools
from raider_worker.tools.files.search import search_tools
from raider_worker.tools.files.versions import FileVersions
from raider_worker.tools.files.workspace import Workspace
from raider_worker.tools.languages import language_tools
from raider_worker.tools.mcp import McpServers
from raider_worker.tools.restore_frozen import restore_tool
from raider_worker.tools.sandbox.denied_paths import expand
from raider_worker.tools.sandbox.mounts import find_program, real_path
from raider_worker.tools.shell.bash import Shell
from raider_worker.tools.skill import skill_tools
from raider_worker.tools.skill_commands import SkillCommands
from raider_worker.tools.subagents import HallTools
from raider_worker.tools.telegram import telegram_tools
from raider_worker.tools.todos import todo_tool
from raider_worker.tools.web import web_tools
from raider_worker.transport.link import Link

_PRIVILEGED_EFFECTS = frozenset({"write", "code", "network"})


@dataclass
class Toolset:
    root: Path
    job: Assignment
    link: Link
    shell: Shell
    plugins: Pipeline
    catalogue: Callable[[], Catalogue]
    warn: Callable[[str], None]
    file_versions: FileVersions = field(default_factory=FileVersions)
    grants: list[str] | None = None  # the rules that the user has approved for the tree
    hooks: HookSession | None = None
    report_spawn: Callable[[stream.AgentWarning], None] = lambda _: None
    has_failed_call: Callable[[], bool] = lambda: False  # in the current step

    def __post_init__(self) -> None:
        self.directory = working_directory(self.root, self.job)
        policy = policy_of(self.job.role, self.job.settings.policy)
        policy = replace(policy, directories=additional_directories(self.job))
        self.shell.outputs.fingerprints = self.job.fingerprints  # they can change with each turn of a chat
        self.gate = Gate(
            self.directory,
            policy,
            self.link,
            self._readable_folders,
            self.job.worktree,
            attended=self.job.attended,
            grants=self.grants,
        )
        if globs := self.job.settings.protect:
            self.gate.frozen = FrozenWrites(self.root, self.job)
        self.shell.obey(lambda: self.gate.policy.deny, globs)
        self.mcp = McpServers(self.link, self.gate, self.job, self.shell.outputs.shorten, self.warn)
        self.workspace = Workspace(
            self.directory,
            self._readable_folders,
            policy.directories,
            self.gate.hides,
            self.job.worktree,
            self.shell.temp,
            may_hide_below=self.gate.may_hide_below,
        )
        self.tool_names: list[str] = []
        has_shell = self._is_chosen("bash") and self.job.role.tools.is_inherited("bash")
        self.commands = SkillCommands(self.gate, self.shell, has_shell, self.job.fingerprints)

    def load_plugins(self) -> None:
        job, role, settings = self.job, self.job.role, self.job.settings
        host = Host(
            root=self.root,
            directory=self.directory,
            tree=job.tree or job.agent_id,
            agent_id=job.agent_id,
            name=job.name,
            agent=role.agent,
            parent=job.parent,
            parent_call=job.parent_call,
            session=job.session,
            engine=role.engine,
            model=role.model,
            warn=self.warn,
            fire=self.plugins.fire,
            emit=lambda event, **fields: self.link.emit(stream.OtherEvent(event, fields)),
        )
        if settings.plugins:
            with chdir(self.root) if job.worktree else nullcontext():  # for a relative PYTHONPATH
                self.plugins.load(settings.plugins, host)
        if self.hooks:
            self.hooks.start_run(HookedRun(job, host, self.plugins, self.gate, self.catalogue))

    def tools(self) -> list[Tool]:
        root, job, settings, policy = self.root, self.job, self.job.settings, self.gate.policy
        role, choice = job.role, job.role.tools
        tools = [
            *file_tools(self.workspace, self.file_versions),
            *search_tools(self.workspace, self._ripgrep),
            *self.shell.tools,
            *language_tools(self.shell, root, settings.languages, settings.lib_target),
            *web_tools(settings.private_hosts),
            ask_tool(self.gate.consult),
            todo_tool(),
            *skill_tools(
                role,
                root,
                job.session,
                self.catalogue,
                settings.trusted,
                self.warn,
                self.commands,
                self._on_skill,
            ),
            *HallTools(self.link, job, self.catalogue, self.report_spawn).tools(),
            *team_tools(self.link, job),
            *telegram_tools(self.link, job),
            *self.plugins.tools(),
            *self.mcp.tools(),
        ]
        answering = self._answer_tools()
        _check_names([*answering, *tools])
        if job.parent is None:
            for problem in unmatched_rules(
                policy, [t.spec for t in tools], has_plugins=bool(settings.plugins)
            ):
                self.warn(problem)
        chosen = [tool for tool in tools if self._is_chosen(tool.name)]
        lacking = [t.name for t in chosen if _is_privileged(t) and not choice.is_inherited(t.name)]
        if lacking and choice.only is not None:
            names = ", ".join(lacking)
            self.warn(f"agent '{role.agent}' runs without {names}: an agent above it is not allowed that")
        usable = [tool for tool in chosen if tool.name not in lacking]
        denied = [dataclasses.replace(t, denied=True) for t in usable if is_tool_denied(policy, t.name)]
        usable = [tool for tool in usable if not is_tool_denied(policy, tool.name)]
        usable = with_search(usable, role, policy, self.catalogue, None if job.parent else self.warn)
        if settings.protect and any(
            {"write", "code"} & {*tool.effects} or tool.name == "agent" for tool in usable
        ):
            usable.append(restore_tool(root, self.directory, job))  # whichever tools its definition names
        usable += answering
        self.tool_names = [tool.name for tool in usable]
        return [*usable, *denied]

    def may_use(self, name: str, effects: Iterable[str]) -> bool:
        """Whether the lists of tools permit one that an outside program brings along."""
        is_inherited = _PRIVILEGED_EFFECTS.isdisjoint(effects) or self.job.role.tools.is_inherited(name)
        return self._is_chosen(name) and is_inherited

    def _answer_tools(self) -> list[Tool]:
        if self.job.role.schema is None:
            return []
        from raider_worker.tools.structured.tool import answer_tool  # jsonschema is slow to import

        return [answer_tool(self.job.role.schema, self.has_failed_call)]

    def _on_skill(self, skill: Skill) -> None:
        if self.hooks:
            self.hooks.add_skill(skill)

    def _is_chosen(self, name: str) -> bool:
        return self.job.role.tools.allows(name) and not matches_any(name, self.job.settings.withheld_tools)

    def _ripgrep(self) -> str | None:
        """It runs without approval and outside the sandbox, so never one that an agent could have written."""
        settings = self.job.settings
        granted = expand(settings.sandbox.allow_write) if settings.sandbox else ()
        named = [self.root / folder for folder in (*settings.policy.directories, settings.lib_target)]
        folders = [*project_folders(self.root), self.directory, *named, *granted]
        return find_program("rg", [real_path(folder) for folder in folders])

    def _readable_folders(self) -> list[Path]:
        saved = real_location(self.root.resolve(), SAVED)
        own = [saved] if saved == saved.resolve() else []  # a repository's link may lead anywhere
        options = self.job.role.project.instruction_options
        memory = [Path(options.memory_folder)] if options and options.memory_folder else []
        job = self.job
        if job.worktree and job.settings.deliver and (job.answers_user or not job.role.isolated):
            own.append(Path(job.worktree.path).parent)  # as from the checkout, to review the team's branches
        return [*self.shell.outputs.readable(), *own, *memory, *readable_folders(self.catalogue())]


def working_directory(root: Path, job: Assignment) -> Path:
    """The tools' working directory. Config and the journal stay in `root`."""
    return Path(job.worktree.root) if job.worktree else root


def additional_directories(job: Assignment) -> tuple[str, ...]:
    directories = job.settings.policy.directories
    return own_directories(job.worktree, directories) if job.worktree else directories


def describe_tools(root: Path, role: Role, settings: Settings) -> list[Tool]:
    """Lists a lead's tools, except MCP tools. They are for display and cannot run."""
    job = Assignment(
        agent_id="", name="lead", parent=None, depth=0, session=None, role=role, settings=settings
    )
    nothing: Any = None
    catalogue = partial(load_catalogue, root, settings)
    toolset = Toolset(root, job, nothing, Shell(root, nothing), Pipeline(), catalogue, lambda _: None)
    toolset.load_plugins()
    return [tool for tool in toolset.tools() if not tool.denied]


def _is_privileged(tool: Tool) -> bool:
    """Whether agents above must have the tool too. hall_spawn is exempt: a mission inherits the limits."""
    return not _PRIVILEGED_EFFECTS.isdisjoint(tool.effects) and tool.name != "hall_spawn"


def _check_names(tools: Iterable[Tool]) -> None:
    sources: dict[str, str] = {}
    for tool in tools:
        if (first := sources.get(tool.name)) is not None:
            raise ConfigError(f"the tool {tool.name} of {tool.source} is already defined ({first})")
        sources[tool.name] = tool.source
