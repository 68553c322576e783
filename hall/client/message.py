"""Prepares a user's message to an existing agent, and expands a `/name` in it as a run does."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from hall.client.run_request import validate_text
from hall.config.credentials import secret_fingerprints
from hall.config.trust_record import record_in_effect
from hall.core.records import Agent
from hall.gateway.model_checks import require_price
from hall.protocol.caller import Caller
from hall.store.reader import read_store
from raider_worker.prompt.roles import load_catalogue
from raider_worker.prompt.slash_commands import apply_command
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.redaction import redact_all
from raider_worker.protocol.role import Role


def prepare_message(
    root: Path, agent: Agent, typed: str, caller: Caller, warn: Callable[[str], None], piped: str = ""
) -> tuple[str, Role | None]:
    """Returns the text, and the role that a command gives the agent. `piped` is appended verbatim."""
    text, role = typed, None
    if typed.lstrip().lstrip("\ufeff").startswith("/"):  # otherwise no catalogue is needed
        text, role = _expand(root, agent.tree_id, agent.id, validate_text(typed, "the message"), warn)
    text = validate_text("\n\n".join(filter(None, [text, piped])), "the message")
    return text, role and redact_all(role, secret_fingerprints(caller))


def _expand(
    root: Path, tree_id: str, agent_id: str, typed: str, warn: Callable[[str], None]
) -> tuple[str, Role | None]:
    with read_store(root) as store:
        agent = store.tree(tree_id).agents[agent_id]
    trusted = record_in_effect(root, Path.home()).trusted  # it may have changed since the tree began
    settings = replace(agent.tree.settings, trusted=frozenset(trusted))
    text, role = apply_command(typed, agent.role, load_catalogue(root, settings), settings, root, warn)
    if text == typed:
        return text, None
    if not role.is_outside:
        require_price(settings.endpoints[role.engine], role.model, settings.limits)
    if agent.live and agent.shown_state != "idle":  # its worker has its tools and effort already
        name = typed.split()[0]
        if role.tools != agent.role.tools:
            raise RaiderError(
                f"{name} needs other tools than {agent.label} is running with; "
                f"send it after `hall wait {agent.id}`"
            )
        if role.command_effort not in (None, agent.role.command_effort):
            warn(f"{name}: its effort does not apply to a run that has started")
    return text, role
