"""Removes old trees from the store, and then the journals that no agent or slot has any more."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from hall.client.agents import has_unmerged_work
from hall.client.client import open_client
from hall.core.records import Agent
from hall.git.listing import inspect_worktrees
from hall.protocol.requests import RemoveTrees, TreesRemoved
from hall.store.pruning import open_pruner
from hall.workspace.lock import is_locked
from raider_worker.protocol.errors import RaiderError, SessionInUseError
from raider_worker.sessions.edit_log import remove_edits, trees_last_edited_before
from raider_worker.sessions.journal import lock
from raider_worker.sessions.overview import overview
from raider_worker.sessions.store import SessionStore, read_headers
from raider_worker.system.frozen.versions import FrozenStore
from raider_worker.system.scratch_folders import remove_abandoned_folders


class Kept(Struct):
    """A tree, by its lead, or a session that has no agent in the store."""

    id: str | None
    session: str | None
    reason: str


@dataclass
class Pruned:
    agents: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    freed_bytes: int = 0
    problems: list[str] = field(default_factory=list)


async def prune(root: Path, before: float, *, dry_run: bool) -> Pruned:
    """Removes what was last used before then. A tree goes whole, since its agents may message each other."""
    session_store, result = SessionStore(root), Pruned()
    if not dry_run:
        remove_abandoned_folders()
    trees: defaultdict[str, list[Agent]] = defaultdict(list)
    with open_pruner(root) as store:
        reasons, agents = store.trees_to_keep(before), store.agents()
    for agent in agents:
        trees[agent.tree_id].append(agent)
    if not is_locked(root):
        reasons |= {tree: "interrupted" for tree, reason in reasons.items() if reason == "live"}
    last_users = {agent.session: agent for agent in sorted(agents, key=lambda agent: agent.last_activity)}
    journals = dict(_reasons_of_journals(session_store, before, last_users))
    for session, reason in journals.items():
        if reason and session in last_users:
            reasons.setdefault(last_users[session].tree_id, reason)
    for agent in _with_work_in_git(root, [agent for agent in agents if agent.tree_id not in reasons]):
        reasons[agent.tree_id] = "unmerged"

    removed = [tree for tree in trees if tree not in reasons]
    if removed and not dry_run:
        async with open_client(root) as client:
            reply = await client.ask(RemoveTrees(removed, before), TreesRemoved, start=True)
            await client.wait_for_idle_exit()
        removed, result.freed_bytes, result.problems = reply.trees, reply.freed_bytes, reply.problems
    if removed and not dry_run:
        branches = (agent.branch.name for tree in removed for agent in trees[tree] if agent.branch)
        FrozenStore(root).prune({*removed, *branches})
    result.agents = [agent.id for tree in removed for agent in trees.pop(tree)]
    # A tree without a reason was resumed after it had been chosen.
    result.kept = [Kept(lead.id, lead.session, reasons.get(id, "live")) for id, (lead, *_) in trees.items()]

    with open_pruner(root) as store:
        needed = store.sessions_without(removed)
    for session in sorted(journals.keys() - needed):
        if reason := journals[session] or _remove_journal(session_store, session, before, result, dry_run):
            result.kept.append(Kept(None, session, reason))
    if not dry_run:
        _remove_saved_edits(session_store, before, result.agents, trees)
    return result


def _reasons_of_journals(
    session_store: SessionStore, before: float, last_users: dict[str | None, Agent]
) -> Iterator[tuple[str, str | None]]:
    """Why each must be kept, if it must. The store does not know what a standalone worker writes."""
    in_use = session_store.in_use()
    for path in session_store.journals():
        found, agent = overview(path, in_use), last_users.get(path.stem)
        has_ended_since = agent is not None and found.used <= agent.last_activity + 1
        if found.status == "running":
            yield found.id, "live"
        elif found.status == "unreadable" or (found.status == "interrupted" and not has_ended_since):
            yield found.id, found.status
        else:
            yield found.id, "recent" if found.used > before else None


def _remove_saved_edits(
    session_store: SessionStore, before: float, removed: list[str], kept: Collection[str]
) -> None:
    """Also those of a standalone worker that left neither a record nor a journal."""
    orphans = trees_last_edited_before(session_store.root, before).difference(kept, removed)
    for path in session_store.journals() if orphans else ():
        with suppress(RaiderError):
            orphans.difference_update(header.agent_id for header in read_headers(path))
    remove_edits(session_store.root, [*removed, *orphans])


def _with_work_in_git(root: Path, agents: list[Agent]) -> list[Agent]:
    """Asks git, because the user may have merged or discarded a branch that the store lists as kept."""
    owners = {agent.branch.name: agent for agent in agents if agent.branch}
    try:
        found = inspect_worktrees(root, dict.fromkeys(owners)) if owners else {}
    except RaiderError:
        return [*filter(has_unmerged_work, agents)]
    left = {name for name, status in found.items() if status.folder or status.branch or status.saved}
    return [agent for agent in agents if agent.branch and agent.branch.name in left]


def _remove_journal(
    session_store: SessionStore, session: str, before: float, result: Pruned, dry_run: bool
) -> str | None:
    """Returns the reason if it is kept after all."""
    path = session_store.path(session)
    try:
        with nullcontext() if dry_run else lock(path):
            if (status := path.stat()).st_mtime > before:
                return "recent"
            if not dry_run:
                session_store.remove(session)
    except SessionInUseError:
        return "live"
    except OSError as error:
        result.problems.append(f"cannot remove {path}: {error.strerror}")
    else:
        result.sessions.append(session)
        result.freed_bytes += status.st_size
    return None
