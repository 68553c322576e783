"""Accepts new tasks and resumes interrupted ones."""

from collections.abc import Mapping
from itertools import chain, takewhile

import msgspec
from msgspec.structs import asdict, replace

from hall.config.credentials import resolve_credentials, secret_fingerprints
from hall.core import events
from hall.core.records import Agent
from hall.gateway.model_checks import require_price
from hall.protocol import requests
from hall.protocol.caller import Caller
from hall.server.agent_control import check_settings_change
from hall.server.clients import Clients
from hall.server.router import Request
from hall.server.state_manager import StateManager
from hall.server.workers import Workers
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import ConfigError, RaiderError, RunError, SessionInUseError, UsageError
from raider_worker.protocol.guards import Guard
from raider_worker.protocol.mail import Mail, Overrides
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.redaction import redact
from raider_worker.protocol.settings import Limits, Settings

_CONTINUE = "Continue the task, and finish what you left undone because of the limit."


class Submissions:
    def __init__(self, manager: StateManager, workers: Workers, clients: Clients) -> None:
        self._manager = manager
        self._workers = workers
        self._clients = clients

    def submit(self, request: Request, submit: requests.Submit) -> requests.Accepted:
        manager = self._manager
        manager.require_store()
        lead = self._lead_for(submit)
        if lead is not None and submit.id in lead.mail_ids:  # a retry after a Hall exited
            return self._accept_again(request, submit, lead)
        if lead is not None and lead.live:
            raise SessionInUseError(f"session {lead.session} is in use by {lead.name} ({lead.id})")
        self._require_price(submit)
        credentials = resolve_credentials(submit.settings, submit.caller, submit.role.keyed_engines)
        if lead is not None:
            check_settings_change(lead, submit.settings)
            credentials = manager.credentials.get(lead.tree_id, credentials)
        if submit.slot:
            self._resume_backlog(submit.name, submit.caller)
            lead = lead and manager.known_agent(lead.id)
        agent_id = lead.id if lead else submit.id
        after = manager.store.seq
        manager.apply_with(
            lead.tree_id if lead else agent_id,
            credentials,
            events.TaskSubmitted(
                agent=agent_id,
                tree=lead.tree if lead else None,
                name=submit.name,
                role=submit.role,
                settings=submit.settings,
                task=Mail(submit.id, "task", submit.task, submit.images),
                description=submit.description,
                session=self._session_for(submit),
                slot=submit.slot,
                attached=submit.attached,
                attended=submit.attended,
                joining=submit.joining,
                target=submit.target,
                is_conversation=submit.is_conversation,
                issue=submit.issue,
            ),
        )
        lead = manager.core.live[agent_id]
        token = self._workers.register(lead, joined=True).token if submit.joining else ""
        self._clients.add(lead, request.peer, attached=submit.attached, attended=submit.attended)
        manager.flush(durable=True)
        if problem := manager.store.problem:
            manager.apply(events.StopRequested(lead, Outcome("cancelled", "refused", well_formed(problem))))
            raise RaiderError(f"no new work is accepted: {problem}")
        return requests.Accepted(lead.id, after, token)

    def resume(self, request: Request, resume: requests.Resume) -> requests.Accepted:
        manager = self._manager
        manager.require_store()
        agent, after = self._manager.known_agent(resume.agent), manager.store.seq
        continues = resume.text is None and agent.state == "completed" and not agent.is_workflow
        if continues:
            _require_room(agent, resume.limits or {})
        if (lead := agent.tree.agents[agent.lead_id]).slot and not lead.live:
            self._resume_backlog(lead.name, resume.caller, before=lead.id)
            agent = manager.known_agent(agent.id)  # resuming earlier missions may have reloaded its tree
        mail, role = Mail(resume.id, "user", _CONTINUE) if continues else None, resume.role
        if resume.text is not None:
            text = redact(resume.text, secret_fingerprints(resume.caller))
            overrides = Overrides(role.model, role.allow, role.commands) if role else None
            mail = Mail(resume.id, "user", text, overrides=overrides)
        settings = _with_limits(agent.tree.settings, resume.limits) if resume.limits else None
        event = events.ResumeRequested(agent, mail, False, resume.attended, role, settings, resume.allow)
        self._resume(resume.caller, event)
        self._clients.add(lead, request.peer, attached=False, attended=resume.attended)
        manager.flush_or_raise("it is resumed, but would not survive a restart: ", durable=True)
        return requests.Accepted(agent.id, after)

    def resume_detached(self, caller: Caller) -> list[str]:
        """Returns the reason for each mission that stays interrupted."""
        problems = []
        blocked: dict[str, str] = {}  # by slot: why its later missions cannot run
        for lead in self._manager.backlog():
            if problem := self._try_to_resume(lead, caller, blocked.get(lead.name) if lead.slot else None):
                problems.append(problem)
                if lead.slot:
                    blocked.setdefault(lead.name, f"{lead.id} is ahead of it in its slot")
        return problems

    def _require_price(self, submit: requests.Submit) -> None:
        """The client has checked it for the tree's own budget."""
        settings, role, limits = submit.settings, submit.role, self._manager.core.limits
        try:
            if limits.usd_per_day is not None and not role.is_outside:
                require_price(settings.endpoints[role.engine], role.model, settings.limits, limits)
        except RunError as error:
            raise ConfigError(str(error)) from None

    def _lead_for(self, submit: requests.Submit) -> Agent | None:
        stored = self._manager.store.agent(submit.id)
        if stored is None and submit.session is not None:
            stored = self._manager.store.newest_of_session(submit.session)
        if stored is not None and stored.parent_id is not None:
            raise UsageError(
                f"session {stored.session} is a subagent's; reach it with `hall send {stored.id}`"
            )
        return stored and self._manager.known_agent(stored.id)

    def _accept_again(self, request: Request, submit: requests.Submit, lead: Agent) -> requests.Accepted:
        if submit.joining:
            raise RaiderError("the Hall died while this worker joined it")
        after = self._manager.store.last_end(lead.id)
        if lead.state == "interrupted":
            self._resume(submit.caller, events.ResumeRequested(lead, None, submit.attached, submit.attended))
        self._clients.add(lead, request.peer, attached=submit.attached, attended=submit.attended)
        return requests.Accepted(lead.id, after)

    def _session_for(self, submit: requests.Submit) -> str | None:
        if submit.session is not None or not submit.settings.journal:
            return submit.session
        session = self._manager.session_store.new_id()
        return self._manager.slot_session(submit.name, session) if submit.slot else session

    def _resume_backlog(self, slot: str, caller: Caller, before: str | None = None) -> None:
        """A slot's missions run in order, so the earlier ones are resumed first."""
        for lead in takewhile(lambda lead: lead.id != before, self._manager.backlog(slot)):
            if problem := self._try_to_resume(lead, caller):
                raise RaiderError(f"{problem}. It is ahead in this slot: resume it, or `hall kill {lead.id}`")

    def _try_to_resume(self, lead: Agent, caller: Caller, reason: str | None = None) -> str | None:
        if reason is None:
            try:
                self._resume(caller, events.ResumeRequested(lead))
                return None
            except RaiderError as error:
                reason = well_formed(str(error))
        self._manager.apply(events.ResumeFailed(lead, reason))
        return f"{lead.name} ({lead.id}) stays interrupted: {reason}"

    def _resume(self, caller: Caller, event: events.ResumeRequested) -> None:
        agent, tree = event.agent, event.agent.tree
        # Lazy, since only the first of a tree's missions to be resumed needs the keys for all.
        others = (other for other in tree.agents.values() if other.state == "interrupted")
        engines = (engine for one in chain((agent, agent.lead), others) for engine in one.role.keyed_engines)
        self._manager.apply_for(caller, tree, engines, event)


def _require_room(agent: Agent, changes: Mapping[str, float | None]) -> None:
    """A completed agent resumes only if it wrapped up early, and would not have to again."""
    if not (limit := agent.wrapped_up):
        raise RaiderError(f"{agent.label} has completed; give it more to do with `hall send`")
    if limit in ("budget_usd", "budget_tokens") and (old := getattr(agent.tree.settings.limits, limit)):
        new = changes.get(limit, old)
        if new is not None and new <= old:
            flag = "--budget " if limit == "budget_usd" else f"-o {limit}="
            raise RaiderError(f"{agent.label} wrapped up near its {limit} of {old:g}; add {flag}NEW_TOTAL")


def _with_limits(settings: Settings, changes: Mapping[str, float | None]) -> Settings:
    """Also changes what `--continue` carries over."""
    try:
        limits = msgspec.convert(asdict(settings.limits) | dict(changes), Limits)
    except msgspec.ValidationError as error:
        raise UsageError(f"a limit is not valid: {error}") from None
    guards = [guard for guard in settings.guards if guard.key not in changes]
    guards += [Guard(key, str(value), None) for key, value in changes.items() if value is not None]
    return replace(settings, limits=limits, guards=tuple(guards))
