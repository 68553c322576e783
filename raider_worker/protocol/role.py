"""A role: an agent definition resolved for one spawn, with its model, tools and briefing."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from raider_worker.protocol.hooks import Hook
from raider_worker.protocol.instructions import InstructionOptions
from raider_worker.protocol.policy import Mode, Rule
from raider_worker.protocol.runners import OWN_RUNNER, WORKFLOW_RUNNER, is_outside
from raider_worker.protocol.tool_names import ToolChoice

ListingEntry = tuple[str, str]  # a name and its description

STACKING_GROUP = "power"  # several of its packs can be on; other groups allow one


class PackText(Struct, frozen=True):
    name: str
    text: str
    group: str


class ProjectContext(Struct, frozen=True, kw_only=True, omit_defaults=True):
    custom_instructions: str | None = field(default=None, name="mission")  # -M
    instructions: str = ""
    memory: str = ""  # Claude Code's instruction files, which Explore and Plan do not get
    instruction_options: InstructionOptions | None = None  # set if files are also read on demand
    included: str = ""  # the skill files that are given whole
    skills: str = ""  # the listing
    agents: tuple[ListingEntry, ...] = ()  # not joined yet, since a definition may narrow them
    unlisted: dict[str, str] = {}  # for "agent" and "skill", if that listing is cut: its closing line
    packs: tuple[PackText, ...] = ()
    bare: bool = False
    preferences: str = ""  # the attribution settings, as instructions
    style: str = ""  # the language and the output style, for the lead alone


DEFAULT_AGENT = "raider"  # the agent of a lead that has no definition


class Role(Struct, frozen=True, kw_only=True):
    agent: str = DEFAULT_AGENT
    runner: str = OWN_RUNNER  # or WORKFLOW_RUNNER, or a name in `Settings.runners`
    steps_runner: str = OWN_RUNNER  # what a workflow's steps inherit
    logs_in: bool = False  # its outside program pays by its own login, so `engine` needs no key
    workflow: str | None = None  # its file; relative to the workspace if it is the project's
    engine: str
    model: str  # empty if an outside program is to use its own default
    default_model: str | None = None  # what subagents inherit, if nobody has named a model for it or above it
    effort: str | None = None  # replaces the engine's `reasoning_effort`
    prompt: str = ""
    briefing: str = ""  # precedes the task
    briefed_skills: tuple[str, ...] = ()  # the names of the skills in `briefing`
    tools: ToolChoice = ToolChoice()
    hooks: tuple[Hook, ...] = ()  # from its definition and its briefed skills
    schema: dict[str, Any] | None = None  # from `checked_schema`: what its answer must fit, even if it is {}
    max_turns: int | None = None
    isolated: bool = False  # it gets a worktree of its own
    read_only_checkout: bool = False  # it can change files only in a worktree
    resources: dict[str, float] = {}  # on a cluster
    project: ProjectContext = field(default=ProjectContext(), name="surroundings")
    mode: Mode = "bypassPermissions"  # the stricter of this and the tree's mode applies
    publishes_replies: bool = field(default=False, name="has_chat")  # it gets telegram_reply for this run
    # With `--best-of`: the roles that the lead's workflow starts, and an attempt's number among them.
    attempts: tuple["Role", ...] = ()
    judge: "Role | None" = None
    attempt: int = 0
    # What a `/name` command has added or replaced for one run.
    allow: tuple[Rule, ...] = ()
    commands: tuple[tuple[str, str], ...] = ()  # a marker in the task, and the command that fills it in
    usual_model: str | None = None
    usual_tools: ToolChoice | None = None
    command_effort: str | None = None

    @property
    def working_runner(self) -> str:
        """The runner that calls models for it, and that its subagents inherit."""
        return self.steps_runner if self.runner == WORKFLOW_RUNNER else self.runner

    @property
    def is_outside(self) -> bool:
        return is_outside(self.working_runner)

    @property
    def keyed_engines(self) -> tuple[str, ...]:
        """The engines without whose keys it cannot run."""
        return () if self.logs_in else (self.engine,)

    def without_overrides(self) -> "Role":
        model = self.model if self.usual_model is None else self.usual_model
        return replace(
            self,
            model=model,
            tools=self.usual_tools or self.tools,
            usual_model=None,
            usual_tools=None,
            command_effort=None,
            allow=(),
            commands=(),
            publishes_replies=False,
        )
