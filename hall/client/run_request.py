"""Validates a user's request and turns it into a `Submit`, before any process is started."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from briefing import Catalogue
from briefing.workflows import calls_merge, parse_source
from hall.client import best_of
from hall.client.client import Client
from hall.client.fallback_checks import fallback_problems
from hall.client.goal_checks import check_goal
from hall.client.sessions import dropped_rules, find_session, last_run
from hall.config.credentials import Credentials, resolve_credentials, secret_fingerprints, variables_of
from hall.config.errors import ConfigFileError
from hall.config.flags import Flags
from hall.config.hall_file.reader import FILE, BadLimitError, HallConfig, read_hall_config
from hall.config.plan import RunPlan, plan_lead, plan_spawn
from hall.config.sources.session_guards import describe_kept
from hall.gateway.model_checks import check_model
from hall.protocol.requests import GetRaiders, Submit
from hall.workspace.lock import is_locked
from raider_worker.plugins.loading import find_plugins
from raider_worker.prompt.runner_choice import check_runner, runner_notes
from raider_worker.prompt.slash_commands import apply_command
from raider_worker.prompt.workflows import trusted_sources
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, RunError, UsageError
from raider_worker.protocol.redaction import redact, redact_all
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Raider, Settings
from raider_worker.sessions.store import SessionStore
from raider_worker.system.ids import new_id
from raider_worker.system.network.variables import route_warning
from raider_worker.system.repository import current_branch, has_uncommitted_changes, require_commit
from raider_worker.tools.sandbox.bubblewrap import check_sandbox

if TYPE_CHECKING:
    from hall.client.issue_task import IssueTask

MAX_TASK_BYTES = 16 * 2**20


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    root: Path
    task: str
    piped: str = ""  # appended verbatim: commands and `@path` in it are not expanded
    flags: Flags = field(default_factory=Flags)
    agent: str | None = None
    session: str | None = None
    continue_last: bool = False
    issue: "IssueTask | None" = None  # in place of the flag, if it is already fetched; `task` may be empty
    for_daemon: bool = False  # nobody keeps the checkout up to date, so a pull request does not start there

    def __post_init__(self) -> None:
        if (self.session is not None) + self.continue_last + (not self.flags.journal) > 1:
            raise UsageError("give only one of --session, --continue and --no-session")

    @classmethod
    def from_flags(cls, root: Path, task: str, flags: Flags, piped: str = "") -> Self:
        keys = ("agent", "session", "continue_last")
        lead: dict[str, Any] = {key: value for key, value in flags.given.items() if key in keys}
        return cls(root=root, task=task, piped=piped, flags=flags, **lead)


def prepare_run(request: RunRequest, warn: Callable[[str], None]) -> Submit:
    return prepare_lead(request, warn)[1]


def prepare_lead(request: RunRequest, warn: Callable[[str], None]) -> tuple[RunPlan, Submit]:
    check_hall_config(request.root, warn)
    session = _check_out_session(request)
    last = last_run(request.root, session, warn)
    flags = replace(request.flags, guards=last.guards) if session else request.flags
    plan = plan_lead(request.root, best_of.flags_for_planning(flags), request.agent or last.agent, warn)
    name = plan.spawn_target.definition.name if plan.spawn_target.definition else "lead"
    name = best_of.NAME if flags.given.get("best_of") else name
    plan, submits = _prepare(request, name, plan, session, {"": request.task}, warn, attached=True)
    return plan, submits[0]


def prepare_spawn(
    request: RunRequest, name: str, raiders: dict[str, Raider], warn: Callable[[str], None]
) -> Submit:
    return prepare_spawns(request, name, raiders, {"": request.task}, warn)[0]


def prepare_spawns(
    request: RunRequest,
    name: str,
    raiders: dict[str, Raider],
    tasks: Mapping[str, str],
    warn: Callable[[str], None],
) -> list[Submit]:
    """Plans once for all `tasks`, which replace the request's. An error in one starts with its key."""
    if len(tasks) > 1 and request.flags.given.get("issue") is not None:
        raise UsageError("--issue is one task, so it cannot go with a list of tasks")
    if len(tasks) > 1 and (request.session or request.continue_last):
        slot = "1" + name.removeprefix("1")
        raise UsageError(f"a session takes one task at a time; the slot {slot} runs many in one session")
    flags = replace(request.flags, guards=last_run(request.root, named_session(request), warn).guards)
    plan = plan_spawn(request.root, best_of.flags_for_planning(flags), name, raiders, request.agent, warn)
    if plan.spawn_target.slot and (request.session or request.continue_last or not request.flags.journal):
        raise UsageError(f"the slot {name} keeps a session of its own: leave out the session flags")
    return _prepare(request, name, plan, _check_out_session(request), tasks, warn, attached=False)[1]


def check_hall_config(root: Path, warn: Callable[[str], None]) -> HallConfig:
    """A broken file stops a Hall from starting. With a running Hall, it reads as empty here."""
    try:
        config = read_hall_config(root)
        for problem in config.warnings:
            warn(str(problem))
        if config.cluster and not config.cluster.is_trusted(root / FILE):
            warn(f"left out until you run `hall trust`: launcher in {FILE}; agents run on this machine")
    except ConfigFileError as error:
        if not is_locked(root) or isinstance(error, BadLimitError):
            raise
        warn(f"{error}; the Hall continues with the last good {FILE}")
        return HallConfig()
    return config


async def current_raiders(client: Client) -> dict[str, Raider]:
    try:
        return read_hall_config(client.root).raiders
    except ConfigFileError:
        return await client.ask(GetRaiders(), dict[str, Raider])


def named_session(request: RunRequest) -> str | None:
    if request.session is not None:
        return find_session(request.root, request.session, to_change=True)
    return SessionStore(request.root).last_used() if request.continue_last else None


def validate_text(text: str, what: str) -> str:
    text = well_formed(text)
    if not text.strip():
        raise UsageError(f"{what} is empty")
    if len(text.encode()) > MAX_TASK_BYTES:
        limit = f"{MAX_TASK_BYTES >> 20} MiB"
        raise UsageError(f"{what} is over the limit of {limit}; name a file to read instead")
    return text


def _prepare(
    request: RunRequest,
    name: str,
    plan: RunPlan,
    session: str | None,
    tasks: Mapping[str, str],
    warn: Callable[[str], None],
    *,
    attached: bool,
) -> tuple[RunPlan, list[Submit]]:
    if entry := plan.resolver.untrusted_url(plan.settings.engine):
        why = f"{entry.file} sets a url that is not trusted, and your key would go there; see `hall trust`"
        raise RunError("refused", why)
    dropped = dropped_rules(request.root, session, plan.settings.policy)
    for note in (*plan.left_out(), *describe_kept(plan.resolver.config), *dropped):
        warn(note)
    if count := request.flags.given.get("best_of"):
        plan = best_of.with_best_of(plan, count, warn)
    settings, usual = plan.settings, plan.role(warn)
    has_issue = request.issue is not None or request.flags.given.get("issue") is not None
    expanded = [
        ("", request.piped, usual)
        if has_issue and not task
        else _expand(request, place, task, usual, plan, warn)
        for place, task in tasks.items()
    ]
    check_goal(plan, warn, is_isolated=usual.isolated, continues=session is not None)
    find_plugins(request.root, settings.plugins)
    if settings.sandbox:
        check_sandbox(request.root, settings.sandbox, settings.policy.directories)
    path = variables_of(plan.caller).get("PATH")
    check_runner(usual, settings, path)
    credentials = resolve_credentials(settings, plan.caller, usual.keyed_engines)
    for note in runner_notes(usual, settings, plan.catalogue, path):
        warn(note)
    for note in _unused_by_login(plan, usual, credentials) if usual.logs_in else ():
        warn(note)
    for problem in () if usual.is_outside else fallback_problems(settings, credentials):
        warn(problem)
    url = settings.endpoints[usual.engine].url
    if url and (warning := route_warning(url, variables_of(plan.caller))):
        warn(warning)
    target = current_branch(request.root)
    roles = {id(role): role for _, _, role in expanded}  # all tasks but /commands share one
    for role in roles.values():
        if not role.is_outside:
            check_model(settings, role.model)
        _check_repository(request.root, role, settings, has_target=bool(target or session))
    is_from_checkout = not (session or (request.for_daemon and settings.deliver == "pr"))
    if settings.deliver and is_from_checkout and has_uncommitted_changes(request.root):
        warn("the run branch starts from your last commit, without your uncommitted changes")
    issue = None
    if has_issue or settings.deliver == "pr":
        from hall.client.forge_access import plan_for_forge, with_description_guide

        plan, issue, guide = plan_for_forge(plan, session, request.issue, warn, for_daemon=request.for_daemon)
        roles = {key: with_description_guide(role, guide) for key, role in roles.items()}
        if issue:
            expanded = [(issue.description, issue.task(task), role) for _, task, role in expanded]
    if count:
        roles = {key: best_of.lead_role(role, plan, request.flags) for key, role in roles.items()}
    fingerprints = secret_fingerprints(plan.caller)
    redacted = {key: redact_all(role, fingerprints) for key, role in roles.items()}
    _warn_of_broken_agents(plan.catalogue, warn)
    return plan, [
        Submit(
            id=new_id(),
            name=name,
            task=redact(task, fingerprints),
            description=redact(typed, fingerprints)[:1000],
            role=redacted[id(role)],
            settings=plan.settings,
            caller=plan.caller,
            session=session,
            slot=plan.spawn_target.slot,
            attached=attached,
            target=target,
            issue=issue.issue.number if issue else None,
        )
        for typed, task, role in expanded
    ]


def _unused_by_login(plan: RunPlan, role: Role, credentials: Credentials) -> Iterator[str]:
    """What the user has set up that a lead which pays by its own login cannot use."""
    given = {e.key for e in plan.resolver.config.from_flags if e.key in ("engine", "api_key", "url")}
    if given and plan.settings.engine != "script":
        yield (
            f"the runner {role.working_runner} does not use the given {' and '.join(sorted(given))}; "
            "to change that, set its `engine` and `auth` under `runners`"
        )
    events = sorted({hook.event for hook in (*plan.settings.hooks, *role.hooks) if hook.type == "prompt"})
    if events and (cause := credentials.engine_errors.get(role.engine)):
        effect = ", so each call that they guard needs approval" if "PreToolUse" in events else ""
        yield f"the prompt hooks of {', '.join(events)} cannot run{effect}: {cause}"


def _expand(
    request: RunRequest, place: str, text: str, role: Role, plan: RunPlan, warn: Callable[[str], None]
) -> tuple[str, str, Role]:
    """Returns the task as it was typed, the task as the agent gets it, and the role for it."""
    try:
        typed = validate_text(text, "the task")
        task, role = apply_command(typed, role, plan.catalogue, plan.settings, request.root, warn)
    except (UsageError, ConfigError) as error:
        if not place:
            raise
        raise type(error)(f"{place}: {error}") from None
    return typed, validate_text(f"{task}\n\n{request.piped}", "the task") if request.piped else task, role


def _check_repository(root: Path, role: Role, settings: Settings, *, has_target: bool) -> None:
    """Fails early for a lead that delivers or merges, rather than after its work is done."""
    merges = settings.deliver or "hall_merge" in (role.tools.only or ())
    if role.workflow and not merges:
        source, *_ = trusted_sources(root, role.workflow, settings.trusted).values()
        merges = calls_merge(parse_source(source))
    has_target |= settings.deliver == "pr"  # its base is on the remote
    if merges or role.isolated:
        require_commit(root)
    if merges and (settings.untrusted_check or not has_target):
        from hall.core.merging.merges import NO_TARGET, UNTRUSTED  # it loads most of the core

        raise RunError("refused", UNTRUSTED if has_target else f"{NO_TARGET}; check out a branch")


def _check_out_session(request: RunRequest) -> str | None:
    """The session to continue, which must be a lead's and not in use."""
    if session := named_session(request):
        SessionStore(request.root).require_resumable(session)
        best_of.check_session(request.root, session)
    return session


def _warn_of_broken_agents(catalogue: Catalogue, warn: Callable[[str], None]) -> None:
    """Broken agents are not offered to the model, so the user would not notice otherwise."""
    broken = [problem for problem in catalogue.problems if problem.refuses_spawn]
    if broken:
        more = f" (`hall doctor` lists {len(broken) - 1} more)" if broken[1:] else ""
        warn(f"an agent is left out: {broken[0]}{more}")
