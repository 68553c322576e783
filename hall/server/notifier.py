"""Stores a notice for each event that `notify` tells of, and runs the service that sends them.

The service's process exists only while there is something to send, and keeps an idle Hall running.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from hashlib import sha256
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec import UNSET, json
from msgspec.structs import replace

from hall.children.supervised import SupervisedChild
from hall.children.survivors import Supervisors
from hall.core.concerns import MERGE_FAILED
from hall.core.flat_records import ServiceRecord
from hall.core.records import Agent
from hall.core.spending import DAY_CAP
from hall.protocol.notices import HALL_EXITS, OWNER, Delivery, Kind, Notice
from hall.server.lifetime import Lifetime
from hall.server.state_manager import StateManager
from raider_worker.protocol import stream
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.outcome import Outcome
from raider_worker.system.ids import new_id
from raider_worker.system.processes import GRACE

log = logging.getLogger(__name__)

_TOLD = "notify-told"  # the owner and id of the record of the requests and caps that have been told
_REPEAT_SECONDS = 86_400
_SILENT_SECONDS = 120  # after which the service counts as stuck
_ATTEMPTS = 3
_MAX_TEXT = 1000
_ANSWERS = (stream.PermissionGranted, stream.PermissionDenied, stream.QuestionAnswered)


class Notifier:
    def __init__(
        self,
        root: Path,
        manager: StateManager,
        lifetime: Lifetime,
        supervisors: Supervisors,
        tasks: TaskGroup,
    ) -> None:
        self._root = root
        self._manager = manager
        self._lifetime = lifetime
        self._supervisors = supervisors
        self._tasks = tasks
        self._daemon_urls: tuple[str, ...] = ()
        self._checked: set[tuple[str, ...]] = set()
        self._conversations: set[str] = set()
        self._told = next(iter(manager.store.open_records(_TOLD, dict[str, float])), {})
        self._pending: dict[str, Delivery] = {}
        self._child: SupervisedChild | None = None
        self._is_serving = False

    def send_backlog(self, urls: tuple[str, ...]) -> None:
        """Sends what earlier Halls could not, to the URLs of `hall start`."""
        self._daemon_urls = urls
        for notice in self._manager.store.open_records(OWNER, Notice) if urls else ():
            if not notice.taken and notice.id not in self._pending:
                self._send(Delivery(notice, urls))

    def records_for(self, agent: Agent, event: stream.StreamEvent) -> Iterator[ServiceRecord]:
        credentials = self._manager.credentials.get(agent.tree_id)
        urls = credentials.notify if credentials else ()
        if not (urls or agent.tree.settings.notifies) or self._is_in_conversation(agent.lead, event):
            return
        urls = urls or self._daemon_urls
        told = self._told
        if notice := self._notice_for(agent, event, urls):
            yield ServiceRecord(OWNER, notice.id, json.encode(notice).decode(), is_new=True)
            if urls:
                self._send(Delivery(notice, urls))
        if self._told is not told:
            data = json.encode(self._told).decode()
            yield from (ServiceRecord(_TOLD, _TOLD, data, is_new) for is_new in (True, False))

    def _is_in_conversation(self, lead: Agent, event: stream.StreamEvent) -> bool:
        """A chat's or an editor's user is there. The core forgets a conversation before its last event."""
        if lead.conversation:
            self._conversations.add(lead.id)
        found = lead.id in self._conversations
        if isinstance(event, stream.RunFinished):
            self._conversations.discard(lead.id)
        return found

    def _notice_for(self, agent: Agent, event: stream.StreamEvent, urls: tuple[str, ...]) -> Notice | None:
        match event:
            case stream.RunFinished() if agent.outcome and _is_news(agent.outcome, has_urls=bool(urls)):
                if agent.kept_answer is None or agent.outcome.response is None:  # or the merge's end is told
                    return replace(_ended(agent, agent.outcome), denied=len(event.denied))
            case stream.MergeFinished() if agent.lead.kept_answer is not None and agent.own_branch.retries:
                failed = _ended(agent.lead, Outcome("failed", MERGE_FAILED, event.message))
                return replace(failed, unmerged=[agent.id], wrapped_up="")  # a success resets `retries`
            case stream.PermissionAsked() if self._is_untold(f"{agent.tree_id} {event.request}"):
                return _about(agent, "approval", f"{event.tool} {event.subject}")
            case stream.QuestionAsked() if self._is_untold(f"{agent.tree_id} {event.request}"):
                return _about(agent, "question", event.subject)
            case stream.UserRequest() if isinstance(event, _ANSWERS):
                if (key := f"{agent.tree_id} {event.request}") in self._told:
                    self._told = {other: when for other, when in self._told.items() if other != key}
            case stream.AgentState() if (wait := agent.waits_for) and wait.reason == DAY_CAP:
                if self._is_untold(f"cap {self._manager.core.limits.usd_per_day} {_digest(urls)}"):
                    return _about(agent, "cap", wait.message)
            case stream.AgentState() if (wait := agent.waits_for) and wait.alert:
                if self._is_untold(f"outage {agent.engine} {wait.alert} {_digest(urls)}"):
                    return _about(agent, "outage", wait.message)
            case stream.RunStarted() if urls and urls not in self._checked and not agent.lead.attached:
                self._checked.add(urls)  # so that a mistyped URL shows before the night, and not after it
                return _about(agent, "check")
        return None

    def _is_untold(self, key: str) -> bool:
        """Also notes that it is told now."""
        now = time.time()
        recent = {other: when for other, when in self._told.items() if when > now - _REPEAT_SECONDS}
        if key not in recent:
            self._told = recent | {key: now}
        return key not in recent

    def _send(self, delivery: Delivery) -> None:
        self._pending[delivery.notice.id] = delivery
        if self._child:
            self._child.send(json.encode(delivery))
        elif not self._is_serving:
            self._is_serving = True
            hold = ExitStack()
            hold.enter_context(self._lifetime.held())  # now, or the Hall could exit before the task starts
            self._tasks.start_soon(self._serve, hold)

    async def _serve(self, hold: ExitStack) -> None:
        failures = 0
        with hold:
            while self._pending and failures < _ATTEMPTS:
                try:
                    await self._run_service()
                except OSError as error:
                    log.warning("the notification service failed: %s", error)
                    failures += 1
                    await anyio.sleep(1)
                    due = {one.id for one in self._manager.store.open_records(OWNER, Notice) if not one.taken}
                    self._pending = {id: one for id, one in self._pending.items() if id in due}
            self._pending.clear()  # their records stay open, so `hall report` names them
            self._is_serving = False

    async def _run_service(self) -> None:
        async with self._supervisors.starting:
            child = self._child = SupervisedChild(self._supervisors, "hall.services.notify", str(self._root))
        with closing(child):
            for delivery in self._pending.values():
                child.send(json.encode(delivery))
            while self._pending:
                done = []
                with anyio.move_on_after(_SILENT_SECONDS):
                    done = await child.receive()
                if not done:
                    break
                for line in done:
                    self._pending.pop(line.decode(), None)
            self._child, has_failed = None, bool(self._pending)
            code = await child.end(2 * GRACE)
        if has_failed:
            raise OSError(f"it ended with code {code}")


def _is_news(outcome: Outcome, *, has_urls: bool) -> bool:
    """The next Hall resumes what a Hall's exit has interrupted, and Ctrl-C is the user's own doing."""
    if outcome.status == "interrupted":
        return outcome.reason not in HALL_EXITS and outcome.signal != "INT"
    return has_urls or outcome.reason != "user_cancel"


def _digest(urls: tuple[str, ...]) -> str:
    """Too short to identify a URL, and long enough to tell one user's targets apart."""
    return sha256(" ".join(urls).encode()).hexdigest()[:6]


def _ended(lead: Agent, outcome: Outcome) -> Notice:
    team, check = lead.subtree, lead.tree.target_check
    return replace(
        _about(lead, "end"),
        outcome=replace(
            outcome, response=_clip(outcome.response), error=_clip(outcome.error), structured_output=UNSET
        ),
        **Cost.total(each.spend.cost for each in team).fields(),
        session=lead.session,
        wrapped_up=lead.wrapped_up,
        unmerged=[each.id for each in team if each.branch and each.branch.commits and not each.delivery],
        delivery=lead.delivery_row,
        goal=lead.goal_row,
        failing_target=check.target if check and check.is_failing else "",
    )


def _about(agent: Agent, kind: Kind, text: str = "") -> Notice:
    return Notice(
        id=f"notice-{new_id()}",
        time=time.time(),
        kind=kind,
        agent=agent.id,
        name=agent.name,
        task=agent.lead.description,
        text=_clip(text) or "",
    )


def _clip(text: str | None) -> str | None:
    return text and text[:_MAX_TEXT] + "…" * (len(text) > _MAX_TEXT)
