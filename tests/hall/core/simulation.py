"""A simulated server and workers around the real core and the real store.

A worker knows only its journal, and the test knows the core only through its effects.
"""

import itertools
import re
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from hall.core import events
from hall.core.agent_states import LIVE
from hall.core.machine import HallCore
from hall.protocol import git_jobs
from hall.protocol.accounting import DAY_SECONDS, Charge, HallLimits
from hall.protocol.publishing import FetchResult, PublishResult
from hall.store.writer import Store
from raider_worker.protocol import stream
from raider_worker.protocol.approvals import Reply, Request
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.messages import CallHallTool, SendMessage, Spawn, StartMission, StopAgent
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import WaitsFor
from tests.hall.core.driver import CRASH, OPENED

DONE = Outcome("completed", response="done")
STOPPED = Outcome("interrupted", "hall_stopped", "the Hall was stopped")
DEAREST = Charge(0.5, 2)  # no call costs more


@dataclass
class Journal:
    mail: dict = field(default_factory=dict)  # in the order of reading
    open_calls: dict = field(default_factory=dict)  # key: (the caller's id, the tool)
    answer: str | None = None


@dataclass
class Worker:
    agent: object
    journal: Journal
    phase: str = "starting"  # then taking, thinking, calling, and at last leaving; idle between turns
    # Under a cap, before thinking: asking, perhaps held and releasing, and reserving.
    taken: list = field(default_factory=list)
    unsent: list = field(default_factory=list)
    replies: dict = field(default_factory=dict)
    requests: set = field(default_factory=set)
    asking_user: str = ""
    call: str = ""  # the key of its reservation or its hold
    turn: object = None  # of its conversation
    cancel: object = None  # the latest StopWorker for a turn

    @property
    def can_step(self):
        return not self.is_blocked or self.is_cancelled

    @property
    def is_blocked(self):
        awaits_reply = self.phase in ("taking", "calling", "idle", "reserving", "releasing")
        return awaits_reply and not (self.unsent or self.replies)

    @property
    def is_cancelled(self):
        return bool(self.turn and self.cancel and self.cancel.turn == self.turn.number)


class Simulation:
    def __init__(self, root, check):
        self.root, self.check = root, check
        self.core, self.store = HallCore(), Store(root)
        self.core.environment_of = lambda _: ""
        self.numbers, self.now = itertools.count(1), 0.0
        self.workers, self.journals = {}, defaultdict(Journal)
        self.ids = []
        self.ends = defaultdict(list)  # (agent, run): its statuses
        self.started_by = defaultdict(set)  # call: agents
        self.sent = []  # (sender, receiver, mail id), of all that was accepted
        self.written_mail = {}  # (session, mail id): as it was written
        self.retired_mail = set()  # (receiver, mail id): acknowledged, or withdrawn by the user
        self.permits = set()  # as they were before the event
        self.reached = Counter()  # by situation
        self.results = {}  # call: result
        self.stopped = set()
        self.slot_queues = defaultdict(list)  # slot: unfinished missions, in the order of asking
        self.crashes = Counter()
        self.jobs = []  # running git jobs
        self.late_fixes = set()  # (author, run): sent back after its parent ended, so it needs no report
        self.limits = HallLimits()
        self.random = None  # set, it makes model calls reserve, vary in cost and meet outages
        self.owners = {}  # (tree, task): who has claimed it

    def new_id(self, prefix="a"):
        return f"{prefix}{next(self.numbers)}"

    def agent(self, agent_id):
        tree_id = self.store.agent(agent_id).tree_id
        return (self.core.trees.get(tree_id) or self.store.tree(tree_id)).agents[agent_id]

    @contextmanager
    def restarting(self, agent):
        """The user starts an agent that may have been stopped, unless that is refused."""
        stopped = {*self.stopped}
        self.stopped.discard(agent.id)
        try:
            yield
        except events.RefusedError:
            self.stopped = stopped

    def apply(self, event):
        self.now += 1
        self.permits = {holder for tree in self.core.trees.values() for holder in tree.permits}
        self.places = {*self.core.places.holders}
        effects, actions = self.core.handle(event, self.now), []
        for effect in effects:
            match effect:
                case events.SaveRecord():
                    self.store.save(effect.record)
                case events.PublishEvent(agent, stream.RunFinished() | stream.AgentFinished() as end):
                    self._note_end(agent, end.status)
                case events.PublishEvent(agent, stream.TaskUpdated() as task):
                    before = self.owners.get((agent.tree_id, task.task))
                    owner = task.owner if task.status == "in_progress" else None
                    assert None in (before, owner) or before == owner, "two agents own one task"
                    self.owners[agent.tree_id, task.task] = owner
                case events.PublishEvent(_, stream.DeliveryUpdated() as update):
                    self.reached[
                        f"delivery {update.delivery.state if update.step == 'done' else update.step}"
                    ] += 1
                case events.PublishEvent(_, stream.GoalFinished() as verdict):
                    self.reached[f"goal {verdict.status}"] += 1
                case (
                    events.CloseWorktree()
                    | events.StartMerge()
                    | events.CheckTarget()
                    | events.CheckGoal()
                    | events.PublishBranch()
                ):
                    self.jobs.append(effect)
                case events.LaunchWorker() | events.StopWorker() | events.ReplyToWorker():
                    actions.append(effect)
        assert self.store.commit()
        for agent in self.core.live.values():
            if agent.id not in self.ids:
                self.ids.append(agent.id)
            if agent.slot and agent.id not in self.slot_queues[agent.name]:
                self.slot_queues[agent.name].append(agent.id)
        if isinstance(event, events.TaskSubmitted) and event.joining:
            actions.append(events.LaunchWorker(self.core.live[event.agent]))
        for action in actions:
            self._execute(action)
        self.check(self, effects)

    def _note_end(self, agent, status):
        self.ends[agent.id, agent.run].append(status)
        self.reached[agent.outcome.reason] += 1
        if status == "cancelled":
            self.stopped.add(agent.id)
        if status != "interrupted" and agent.id in self.slot_queues[agent.name]:
            self.slot_queues[agent.name].remove(agent.id)
        if agent.outcome.reason != "hall_crash":
            self.crashes[agent.id] = 0

    def _execute(self, action):
        agent, worker = action.agent, self.workers.get(action.agent.id)
        if isinstance(action, events.LaunchWorker):
            assert worker is None, "two workers for one agent"
            assert self.crashes[agent.id] < 3, "launched after three crashes in a row"
            self.workers[agent.id] = Worker(
                agent, self.journals[agent.session] if agent.session else Journal()
            )
        elif worker is None:
            return
        elif isinstance(action, events.StopWorker) and action.turn is not None:
            worker.cancel = action
        elif isinstance(action, events.StopWorker):
            worker.phase = "leaving"
            if action.outcome.status == "cancelled":
                worker.journal.open_calls.clear()
        elif action.key in worker.requests:
            worker.requests.remove(action.key)
            worker.replies[action.key] = action.body
        else:
            assert action.key != events.TURN, "a turn began during another"

    def step(self, worker, plan=()):
        """One move of the agent loop. `plan` holds the model's calls, if this move is a model request."""
        agent, journal = worker.agent, worker.journal
        if worker.phase == "leaving":
            self.exit(worker)
        elif worker.phase == "starting":
            if agent.branch:
                self.apply(events.WorktreeOpened(agent, OPENED))
            if agent.delivery and agent.delivery.must_fetch:
                self.reached["fetch"] += 1
                self.apply(events.BranchFetched(agent, FetchResult(note="Others have pushed.")))
            self.apply(events.WorkerLaunched(agent, 1))
            journal.open_calls = {k: call for k, call in journal.open_calls.items() if call[0] == agent.id}
            if agent.conversation:
                self.end_turn(worker, None)
            else:
                self._begin_calls(worker)
        elif worker.phase == "idle":
            self._begin_turn(worker, worker.replies.pop(events.TURN))
        elif worker.is_cancelled and (worker.is_blocked or not plan):  # or the cancel is still on its way
            journal.open_calls.clear()
            self.end_turn(worker, worker.cancel.outcome)
        elif worker.phase == "compacting":
            self.end_turn(worker, DONE)
        elif worker.phase in ("asking", "held", "releasing", "reserving"):
            self._prepare_call(worker)
        elif worker.phase == "thinking":
            cost = self.random.choice([0.0, 0.125, DEAREST.dollars]) if self.random else 0.0
            self.apply(events.UsageRecorded(agent, "script", Usage(1, 1), cost, "so far"))
            worker.phase = "answered"
            self._end_call(worker)
            journal.open_calls = {self.new_id("c"): (agent.id, tool) for tool in plan}
            journal.answer = None if plan else "done"
            self._begin_calls(worker)
        elif worker.phase == "taking":
            self._read(worker, worker.replies.pop(events.INBOX))
        elif worker.unsent and isinstance(asked := journal.open_calls[worker.unsent[0]][1], Request):
            worker.asking_user = worker.unsent.pop(0)
            worker.requests.add(events.USER_REPLY)
            self.apply(events.UserAsked(agent, asked))
        elif worker.unsent:
            self._invoke(worker, worker.unsent.pop(0))
        else:
            key, result = worker.replies.popitem()
            if key == events.USER_REPLY:
                key = worker.asking_user
            else:
                assert self.results.setdefault(key, result) == result
            del journal.open_calls[key]
            if not journal.open_calls:
                self._take(worker)

    def _prepare_call(self, worker):
        agent, phase = worker.agent, worker.phase
        if phase == "asking" and self.random.random() < 0.1:
            worker.phase, worker.call = "held", self.new_id("h")
            self.apply(events.ModelCallHeld(agent, worker.call, WaitsFor("outage", "it is down", self.now)))
        elif phase == "asking":
            worker.phase, worker.call = "reserving", self.new_id("r")
            worker.requests.add(worker.call)
            self.apply(events.ReservationRequested(agent, worker.call, "script", Charge(0.125, 1), DEAREST))
        elif phase == "held":
            worker.phase = "releasing"
            worker.requests.add(worker.call)
            self.apply(events.ModelCallReleased(agent, worker.call))
        elif error := worker.replies.pop(worker.call):
            self.reached[f"refused by {error.split()[0]}"] += 1
            assert agent.lead.attached or "usd_per_day" not in error
            if worker.turn:
                self.end_turn(worker, Outcome("failed", "budget", error))
            else:
                self.apply(events.OutcomeReported(agent, Outcome("failed", "budget", error)))
        elif phase == "releasing":
            worker.phase = "asking"
            self._end_call(worker)
        else:
            worker.phase = "thinking"

    def _end_call(self, worker):
        if key := worker.call:
            worker.call = ""
            self.apply(events.ModelCallEnded(worker.agent, key))

    def set_limits(self, limits):
        self.limits = limits
        self.apply(events.LimitsChanged(limits))

    def pass_time(self, seconds):
        self.now += seconds
        self.apply(events.TimerFired())

    def exit(self, worker, *, launcher_died=False):
        worker.phase = "leaving"
        self._end_call(worker)
        del self.workers[worker.agent.id]
        self.crashes[worker.agent.id] += launcher_died and worker.agent.ending is None
        self.apply(events.WorkerExited(worker.agent, CRASH, launcher_died))

    def _begin_turn(self, worker, turn):
        worker.turn, worker.taken = turn, []
        if turn is None:
            worker.phase = "leaving"
        elif turn.compacts:
            worker.phase = "compacting"
        else:
            self._begin_calls(worker)

    def end_turn(self, worker, outcome):
        lead = worker.agent
        self.reached[f"turn {outcome.status}" if outcome else "conversation"] += 1
        children = [child for child in lead.live_children.values() if child.ending is None]
        worker.phase, worker.turn = "idle", None
        worker.requests, worker.replies, worker.unsent = {events.TURN}, {}, []
        self.apply(events.TurnEnded(lead, outcome))
        self._end_call(worker)
        for child in children if outcome else ():
            assert child.background == (child.live and not child.stopping), "a turn stops its foreground"

    def command(self, lead, command):
        self.reached[command] += 1
        if command in ("cancel", "leave"):
            read = self.journals[lead.session].mail
            withdrawn = [(by, to, mail) for by, to, mail in self.sent if (by, to) == ("user", lead.id)]
            self.retired_mail |= {(to, mail) for _, to, mail in withdrawn}
            self.sent = [each for each in self.sent if each not in withdrawn or each[2] in read]
        self.apply(events.ConversationCommanded(lead, command))

    @property
    def conversations(self):
        return [lead for lead in self.core.live.values() if lead.conversation and lead.ending is None]

    def _begin_calls(self, worker):
        worker.phase, worker.unsent = "calling", [*worker.journal.open_calls]
        if not worker.unsent:
            self._take(worker)

    def _take(self, worker):
        worker.phase = "taking"
        worker.requests.add(events.INBOX)
        self.retired_mail |= {(worker.agent.id, mail_id) for mail_id in worker.taken}
        self.apply(events.MailRequested(worker.agent, worker.taken, worker.journal.answer))

    def _read(self, worker, mail):
        journal = worker.journal
        if mail is None and worker.turn:
            self.end_turn(worker, DONE)
            return
        if mail is None:
            worker.phase = "leaving"
            return
        worker.taken = [item.id for item in mail]
        for item in mail:
            if item.id not in journal.mail:
                journal.mail[item.id], journal.answer = item, None
            written = worker.agent.inbox.get(item.id)  # the Hall's note on it may differ between deliveries
            key = worker.agent.session or worker.agent.id, item.id
            assert not written or self.written_mail.setdefault(key, written.mail) == written.mail, (
                "a shared id"
            )
        if journal.answer is None:
            worker.phase = "asking" if self.random else "thinking"
        else:
            self._take(worker)

    def _invoke(self, worker, key):
        agent, tool, new_id = worker.agent, worker.journal.open_calls[key][1], self.new_id()
        session = agent.session and (tool.name if isinstance(tool, StartMission) and tool.slot else new_id)
        listeners = [a.id for a in agent.tree.live.values() if a is not agent and a.ending is None]
        is_new = key not in agent.calls
        worker.requests.add(key)
        self.apply(events.HallToolCalled(agent, CallHallTool(key, key, tool), new_id, session))
        if isinstance(tool, Spawn | StartMission) and new_id in agent.tree.agents:
            self.started_by[key].add(new_id)
        if not is_new or (result := worker.replies.get(key)) is None or result.is_error:
            return
        named = re.findall(r"\((a\d+)\)", result.content)
        if isinstance(tool, SendMessage):
            self.sent += [(agent.id, to, f"{agent.id}:{key}") for to in named or listeners]
        elif isinstance(tool, StopAgent) and result.content.startswith("Stopped"):
            self.stopped.update(named)

    def end_job(self, verdict="merged", **fields):
        job = self.jobs.pop(0)
        if isinstance(job, events.PublishBranch):
            self._end_publishing(job.lead, verdict)
        elif isinstance(job, events.StartMerge):
            if verdict == "refused":
                fields.setdefault("detail", "git has failed")
            if job.job.goal and (verdict == "merged" or (verdict == "check_failed" and self.now % 3)):
                fields["goal"] = "passed" if verdict == "merged" else "failed"
            if verdict == "merged":
                fields |= {"after": self.new_id("c"), "size": git_jobs.Size(1, 1)}
                verdict = verdict if job.merge.lands else "ready"
                if job.merge.lands and job.merge.author.delivery:
                    fields["removed"] = True
            batch, result = [job.merge, *job.merge.behind], git_jobs.MergeResult(status=verdict, **fields)
            if job.merge.behind:
                result = replace(git_jobs.POSTPONED, suspected=True) if verdict == "check_failed" else result
                result = replace(result, behind=[result] * len(job.merge.behind))
            self.apply(events.MergeAttempted(job.merge, result))
            self.late_fixes |= {(each.author.id, each.author.run) for each in batch if each.resumed_parent}
        elif isinstance(job, events.CheckGoal):
            status = {"merged": "passed", "refused": "not_run"}.get(verdict, "failed")
            self.apply(events.GoalChecked(job.check, git_jobs.GoalResult(status=status)))
        elif isinstance(job, events.CheckTarget):
            status = {"merged": "passed", "check_failed": "failed", "refused": "not_run"}.get(verdict)
            self.apply(events.TargetChecked(job.job, status and git_jobs.TargetCheckResult(status=status)))
        else:
            removed = bool(job.job.discard or job.job.pushed or (job.agent.delivery and verdict == "refused"))
            result = git_jobs.CloseResult(commits=int(verdict != "refused" and not removed), removed=removed)
            self.apply(events.WorktreeClosed(job.agent, result))

    def _end_publishing(self, lead, verdict):
        opened = PublishResult(state="opened", number=1, url=f"/{lead.branch.name}", head=self.new_id("c"))
        behind = PublishResult(state="behind")
        result = {"merged": opened, "check_failed": opened, "conflict": behind}.get(verdict)
        self.apply(events.BranchPublished(lead, result, "the forge is down"))

    def decide(self, agent, answer):
        self.apply(events.UserAnswered(agent, agent.request.id, Reply(answer)))

    def restart(self, *, crash):
        """As `hall stop` or kill -9, and then `hall start`."""
        if crash:
            for worker in self.workers.values():
                self.crashes[worker.agent.id] += worker.phase != "starting" and worker.agent.ending is None
            self.workers.clear()
            self.jobs.clear()
        else:
            self.apply(events.ShutdownStarted(STOPPED))
            while self.workers or self.jobs:
                if self.workers:
                    self.step(next(iter(self.workers.values())))
                else:
                    self.end_job("conflict")
            assert not self.core.is_busy
        self.store.close()
        self.core, self.store = HallCore(), Store(self.root)
        self.core.environment_of = lambda _: ""
        self.core.day = self.store.last_day(self.now)
        self.core.limits = self.limits
        for tree_id in dict.fromkeys(agent.tree_id for agent in self.store.agents(*LIVE)):
            self.apply(events.TreeRecovered(self.store.tree(tree_id)))
        assert not self.core.live
        for lead in self.store.agents("interrupted"):
            if lead.parent_id is None and not lead.attached and lead.session:
                self.apply(events.ResumeRequested(self.agent(lead.id)))
            elif lead.id in self.slot_queues[lead.name]:
                self.slot_queues[lead.name].remove(lead.id)

    def settle(self):
        """Every model gives its final answer from now on, so the Hall must become idle."""
        for lead in self.conversations:
            self.command(lead, "finish")
        for _ in range(2000):
            if worker := next((w for w in self.workers.values() if w.can_step), None):
                self.step(worker)
            elif self.jobs:
                self.end_job("conflict")
            elif self.core.requests:
                self.decide(next(iter(self.core.requests.values())), "no")
            elif self.core.calls.waiting:
                self.pass_time(DAY_SECONDS)
            elif self.core.waiting_trees:
                self.apply(events.TimerFired())
        assert not self.core.is_busy, "deadlock"
