"""Handles a user's requests to merge an agent's branch, and to start a conversation's turn."""

from msgspec.structs import replace

from hall.config.credentials import resolve_credentials
from hall.core import events
from hall.core.merging import merges
from hall.core.records import Agent, Merge
from hall.protocol import requests
from hall.server.state_manager import StateManager
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.settings import Settings


def request_merge(manager: StateManager, message: requests.RequestMerge) -> requests.Accepted:
    manager.require_store()
    author, after = manager.known_agent(message.agent), manager.store.seq
    tree = author.tree
    owner = author.lead if author.attempt else author  # an attempt lands as the run branch
    if (target := owner.target or message.checked_out) is None:
        raise RaiderError(f"{merges.NO_TARGET}; check out a branch")
    given = {"check": message.check, "setup": message.setup}
    commands = replace(tree.commands, **{key: value for key, value in given.items() if value is not None})
    credentials = manager.credentials.get(tree.id) or resolve_credentials(tree.settings, message.caller, [])
    errors = credentials.engine_errors
    engines = (engine for agent in author.lineage for engine in agent.role.keyed_engines)
    blocker = next((errors[engine] for engine in engines if engine in errors), "")
    merge = Merge(author, target, commands, blocker, review_fix=message.review_fix)
    manager.apply_for(message.caller, tree, [], events.MergeRequested(merge))
    return requests.Accepted(author.id, after)


def start_turn(manager: StateManager, message: requests.StartTurn) -> requests.Accepted | None:
    lead = manager.known_agent(message.agent)
    manager.require_store()
    accepted = requests.Accepted(lead.id, manager.store.seq)
    if lead.conversation is None or lead.ending is not None:
        return None
    if lead.conversation.is_busy:
        if not message.may_steer:
            return None
        manager.apply(events.TurnSteered(lead, Mail(message.id, "user", message.task, message.images)))
        manager.flush(durable=True)
        return accepted
    check_settings_change(lead, message.settings)
    roles = [message.role, *(agent.role for agent in lead.tree.live.values() if agent is not lead)]
    engines = {engine for role in roles for engine in role.keyed_engines}
    credentials = resolve_credentials(message.settings, message.caller, engines)
    task = Mail(message.id, "task", message.task, message.images)
    manager.apply(events.TurnRequested(lead, message.role, message.settings, task))
    manager.credentials[lead.tree_id] = credentials
    manager.flush(durable=True)
    return accepted


def check_settings_change(lead: Agent, settings: Settings) -> None:
    """Refuses new settings while missions are unfinished, since those share their tree's settings."""
    shared = ("limits", "endpoints", "policy", "sandbox", "deliver")
    if all(getattr(settings, key) == getattr(lead.tree.settings, key) for key in shared):
        return
    for other in lead.tree.agents.values():
        if other.parent is None and other is not lead and (other.live or other.state == "interrupted"):
            raise RaiderError(
                f"this session started the mission {other.name} ({other.id}), which has not finished. "
                "Give the limits, permissions and model that it started with, or wait for it or kill it"
            )
