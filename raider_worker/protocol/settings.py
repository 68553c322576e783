"""A tree's resolved settings. They are stored, so they hold no key and no environment."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from raider_worker.protocol.forges import ForgeRemote
from raider_worker.protocol.guards import Guard
from raider_worker.protocol.hooks import Hook, HookLimits
from raider_worker.protocol.model import Endpoint
from raider_worker.protocol.policy import Mode, Policy
from raider_worker.protocol.rows import DeliveryMode
from raider_worker.protocol.runners import KNOWN_RUNNERS, OWN_RUNNER, RunnerProgram

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, kw_only=True):
    max_concurrent_agents: Positive = 20
    max_agent_depth: Annotated[int, Meta(ge=0, le=64)] = 3
    max_agents: Count = 200
    max_iterations: Positive = 10_000
    max_repeats: Count = 10
    max_command_memory_mb: Count | None = None  # None: half of the memory
    max_wake_chain: Count = 30
    max_merge_retries: Count = 3
    max_merge_batch: Annotated[int, Meta(ge=1, le=100)] = 32
    max_attempts: Positive = 5
    merge_timeout: Annotated[int, Meta(ge=1, le=86_400)] = 1800  # seconds, for the check and for the setup
    max_retries: Count | None = None  # None: the gateway's default for each kind of error
    outage_probe_seconds: Annotated[float, Meta(ge=0.01, le=3600)] = 60
    budget_usd: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    budget_tokens: Count | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None  # seconds that a tree may work
    max_context_tokens: Positive | None = None  # default: the model's window, capped by size and price
    context_compress_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.7


class PluginSpec(Struct, frozen=True):
    name: str  # an entry point, or `module:Class`
    options: dict[str, Any] = {}
    local: bool = False  # its module may be one of the workspace's

    def __str__(self) -> str:
        return self.name  # the options may hold a secret


class Sandbox(Struct, frozen=True):
    network: bool = False
    # Absolute paths, which may have wildcards.
    deny_read: tuple[str, ...] = ()
    deny_write: tuple[str, ...] = ()
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    deny_variables: tuple[str, ...] = ()


class Settings(Struct, frozen=True, kw_only=True):
    engine: str
    endpoints: dict[str, Endpoint]  # one for each engine, since any agent may ask for another
    limits: Limits = Limits()
    fallback_models: tuple[tuple[str, str], ...] = ()  # each with its engine first
    strict: bool = False  # a run in which a call was refused fails
    journal: bool = True
    skill_dirs: tuple[str, ...] = ()
    skill_globs: dict[str, tuple[str, ...]] = {}  # for some of `skill_dirs`: the only files to load
    pack_dirs: tuple[str, ...] = ()  # of the active packs, which may bring agents and skills
    plugins: tuple[PluginSpec, ...] = ()
    provider: str | None = None  # its manifest chose `engine`, which gets no key from a config file
    # By engine: the `url` of the config files, which their key is for.
    config_urls: dict[str, str] = field(default_factory=dict, name="filed_urls")
    policy: Policy = Policy()
    waits_for_approval: bool = False  # with nobody at a terminal, a request waits for `hall approve`
    trusted: frozenset[str] = frozenset()  # the digests of the workspace's skills that may run commands
    sandbox: Sandbox | None = None
    hooks: tuple[Hook, ...] = ()
    hook_limits: HookLimits = HookLimits()
    servers: tuple[str, ...] = ()  # the names of the MCP servers
    languages: tuple[str, ...] = ()  # whose tools are enabled
    lib_target: str = ".raider/lib"  # where they install; absolute, or from the workspace
    withheld_tools: tuple[str, ...] = ()  # `project_tools` keeps them for other workspaces
    private_hosts: tuple[str, ...] = ()  # web_fetch may reach them at a private address; `*` is any
    worktree_setup: str = ""
    worktree_setup_inputs: tuple[str, ...] = ()  # globs
    merge_check: str = ""
    until: str = ""  # the goal's command
    protect: tuple[str, ...] = ()  # globs
    commit_attribution: str | None = None
    deliver: DeliveryMode | None = None
    forge: ForgeRemote | None = None  # set if the run has an issue or opens a pull request
    header_names: dict[str, tuple[str, ...]] = {}  # by engine; their values are never stored
    guards: tuple[Guard, ...] = ()  # restrictions that a continued session keeps
    notifies: bool = False  # `notify` is set; its URLs are never stored
    untrusted_check: bool = False  # the project names one, so merging without it is refused
    runner: str = OWN_RUNNER  # a lead's, unless its definition names one
    runners: dict[str, RunnerProgram] = field(default_factory=lambda: dict(KNOWN_RUNNERS))  # by name


class Raider(Struct, frozen=True, kw_only=True):
    """An entry under `raiders:` in `.raider-hall.yml`."""

    agent: str | None = None
    runner: str | None = None
    engine: str | None = None
    model: str | None = None
    persona: str | None = None
    packs: tuple[str, ...] = ()
    permission_mode: Mode | None = None
    allow: tuple[str, ...] = ()
    waits_for_approval: bool = False
    deliver: str | None = None  # a mode, or `none` to switch off the configured one
    until: str | None = None  # empty text switches off the configured one
    protect: tuple[str, ...] = ()

    @property
    def all_packs(self) -> tuple[str, ...]:
        return (*self.packs, self.persona) if self.persona else self.packs
