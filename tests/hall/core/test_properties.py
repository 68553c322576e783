"""Random event sequences. Set CORE_EXAMPLES for a longer search."""

import os
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from hall.core import events
from hall.core.records import Merge
from hall.protocol.accounting import DAY_SECONDS, HallLimits, Spend
from hall.protocol.git_jobs import Commands, Commit
from hall.protocol.requests import JoiningWorker
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.messages import (
    CheckBranch,
    ClaimTask,
    CreateTask,
    MergeBranch,
    SendMessage,
    ShowStatus,
    Spawn,
    StartMission,
    StopAgent,
    UpdateTask,
)
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.settings import Limits
from raider_worker.transport.address import hall_folder
from tests.hall.core import invariants
from tests.hall.core.driver import CANCEL, ISOLATED, ROLE, request, submission
from tests.hall.core.simulation import Simulation

SLOT = "1bjorn"
SIGNAL = Outcome("interrupted", "signal", "by SIGTERM", "TERM")
FAILURE = Outcome("failed", "engine_error", "the model is away")
# How often each is chosen.
CHAT_ACTIONS = {
    "type": 8,
    "cancel": 4,
    "fail": 3,
    "compact": 2,
    "hold": 2,
    "release": 2,
    "finish": 1,
    "leave": 2,
}
CHAT_SITUATIONS = ["prompt", "steer", "cancel", "leave", "turn completed", "turn cancelled"]
LIMIT_SITUATIONS = [
    *(f"queued for {limit}" for limit in ("missions", "agents")),
    *(f"waits for {reason}" for reason in ("outage", "reservation", "usd_per_day")),
    *(f"refused by {cap}" for cap in ("budget_usd", "usd_per_day")),
    "timeout",
]
DELIVERY_SITUATIONS = [f"delivery {each}" for each in ("sent_back", "held", "merged", "opened", "failed")]
GOAL_SITUATIONS = [f"goal {status}" for status in ("passed", "sent_back", "unmet", "stopped")]

picks = st.integers(0, 11)
seeds = st.integers(0, 2**32)
has_workers = precondition(lambda self: self.sim.workers)


def pick(items, number):
    items = [*items]
    return items[-1 - number % len(items)]


class RandomHall(RuleBasedStateMachine):
    modes = (None,)
    until = ""
    verdicts = ("merged", "conflict", "check_failed", "refused")

    def __init__(self, first_leads, teamwork, reached):
        super().__init__()
        self.first_leads, self.teamwork, self.reached = first_leads, teamwork, reached
        self.folder = tempfile.TemporaryDirectory()
        hall_folder(Path(self.folder.name)).mkdir()
        self.sim = Simulation(Path(self.folder.name), invariants.after_event)

    @initialize(permits=st.integers(1, 3), depth=st.integers(1, 3), agents=st.integers(3, 9), seed=seeds)
    def begin(self, permits, depth, agents, seed):
        self.limits = Limits(max_concurrent_agents=permits, max_agent_depth=depth, max_agents=agents)
        self.random = random = Random(f"{permits} {depth} {agents} {seed}")  # Hypothesis repeats seeds
        self.check = random.choice(["", "make test"])
        self.set_limits()
        self.submit(random.choice(self.first_leads))
        self.work(30)

    def set_limits(self):
        """Only `LimitedHall` has any."""

    def mode(self):
        return self.random.choice(self.modes) if self.modes[1:] else None

    def work(self, steps=None):
        """Workers move on between any two of the rules, each at its own pace."""
        for _ in range(self.random.choice([0, 1, 3, 8]) if steps is None else steps):
            if self.sim.jobs and self.random.random() < 0.4:
                self.sim.end_job(
                    self.random.choice(self.verdicts),
                    commits=[Commit("c", "Add it")],
                    unchanged=self.random.random() < 0.2,
                )
            for lead in self.sim.conversations:
                if self.random.random() < (0.2 if lead.conversation.is_busy else 0.7):
                    self.converse(lead)
            if self.sim.core.needs_timer and self.random.random() < 0.1:
                self.sim.apply(events.TimerFired())
            if ready := [worker for worker in self.sim.workers.values() if worker.can_step]:
                worker = self.random.choice(ready)
                plan = [self.tool(worker) for _ in range(self.random.choice([0, 0, 1, 2, 3]))]
                if self.random.random() < 0.2:
                    command = self.random.choice(["make", "make", "tox"])
                    plan.insert(self.random.randint(0, len(plan)), request(command, f"Bash({command})"))
                read = [mail for mail in worker.journal.mail.values() if mail.id in worker.agent.mail_ids]
                if read and self.random.random() < 0.05:  # a sender retries
                    self.sim.apply(events.MailPosted(worker.agent, self.random.choice(read)))
                self.sim.step(worker, plan)

    def converse(self, lead):
        """The user of a chat acts, or its turn fails."""
        sim, worker = self.sim, self.sim.workers.get(lead.id)
        action = self.random.choices([*CHAT_ACTIONS], [*CHAT_ACTIONS.values()])[0]
        if action == "fail":
            if worker and worker.phase in ("thinking", "calling") and worker.taken:
                sim.end_turn(worker, FAILURE)
        elif action == "type":
            is_busy = lead.conversation.is_busy
            mail = Mail(sim.new_id("m"), "user" if is_busy else "task", "hello")
            sim.sent.append(("user", lead.id, mail.id))
            sim.reached["steer" if is_busy else "prompt"] += 1
            if is_busy:
                sim.apply(events.TurnSteered(lead, mail))
            else:
                sim.apply(events.TurnRequested(lead, ROLE, lead.tree.settings, mail))
        else:
            sim.command(lead, action)

    def tool(self, worker):
        random = self.random
        other = random.choice([*worker.agent.tree.agents])
        if random.random() < self.teamwork:
            task, blocker = (str(random.randint(1, len(worker.agent.tree.board.tasks) or 1)) for _ in "ab")
            if worker.agent.branch and random.random() < 0.3:
                return MergeBranch(worker.agent.id)
            authors = [agent.id for agent in worker.agent.tree.agents.values() if agent.branch]
            return random.choice(
                [
                    *[
                        Spawn(ISOLATED, "build", "task", background)
                        for background in (True, True, False, False)
                    ],
                    *[CreateTask("do", "", blockers) for blockers in ([], [blocker])],
                    *[ClaimTask(wanted) for wanted in (None, task)],
                    UpdateTask(
                        task, random.choice(["completed"] * 3 + ["pending", "in_progress", "deleted"])
                    ),
                    UpdateTask(task, blocked_by=[blocker]),
                    *map(MergeBranch, [other, *authors[-2:]]),
                ]
            )
        return random.choice(
            [
                *[Spawn(ROLE, "look", "task", background) for background in (True, True, False, False)],
                Spawn(ROLE, "look", "task", random.random() < 0.5, "olaf"),
                StartMission(ROLE, *random.choice([(SLOT, True), ("bjorn", False)]), "task"),
                *[SendMessage(to, "hello") for to in (other, other, random.choice(["parent", "*", "olaf"]))],
                random.choice([StopAgent(other), StopAgent(other), ShowStatus()]),
            ]
        )

    @rule(kind=st.sampled_from(["slot", "detached", "attached", "joining", "no session", "conversation"]))
    def submit(self, kind):
        sim, new_id = self.sim, self.sim.new_id()
        if len({sim.agent(agent_id).tree_id for agent_id in sim.ids}) == 3:
            return self.work(8)
        fields = {
            "slot": {"name": SLOT, "session": SLOT, "slot": True},
            "detached": {"waits": True},
            "attached": {"attached": True, "attended": True},
            "joining": {"attached": True, "joining": JoiningWorker(1, sim.now, Spend())},
            "conversation": {"attached": True, "attended": True, "is_conversation": True},
            "no session": {"attached": True, "session": None},
        }[kind]
        fields["deliver"] = None if kind in ("joining", "conversation") else self.mode()
        fields["until"] = "" if kind in ("joining", "conversation") else self.until
        sim.apply(submission(new_id, limits=self.limits, check=self.check, **fields))
        return self.work()

    @rule(number=picks)
    def continue_session(self, number):
        lead = self.sim.agent(pick(self.sim.ids, number)).lead
        if not lead.live and lead.session:
            task, mode = Mail(self.sim.new_id("m"), "task", "more"), self.mode()
            fields = {"tree": lead.tree, "task": task, "limits": self.limits, "check": self.check}
            with self.sim.restarting(lead):
                self.sim.apply(submission(lead.id, deliver=mode, until=self.until, **fields))
                self.sim.sent.append(("user", lead.id, task.id))
        self.work()

    def park(self, agent):
        """It changes nothing but the pid, so every invariant must hold as if the process were there."""
        if agent.pid and agent.state == "waiting":
            waits = {wait: {**keys} for wait, keys in agent.waits.items() if keys}
            self.sim.apply(events.WorkerParked(agent))
            assert (agent.pid, agent.has_process, agent.state) == (None, True, "waiting")
            assert {wait: keys for wait, keys in agent.waits.items() if keys} == waits

    @rule(number=picks, twice=st.booleans())
    def send(self, number, twice):
        sim, to = self.sim, pick(self.sim.ids, number)
        mail = Mail(sim.new_id("m"), "user", "hello")
        self.park(sim.agent(to))
        with sim.restarting(sim.agent(to)) if sim.agent(to).delivery else suppress(events.RefusedError):
            sim.apply(events.ResumeRequested(sim.agent(to), mail))
            sim.sent.append(("user", to, mail.id))
            self.work()
            if twice:
                sim.apply(events.ResumeRequested(sim.agent(to), mail))

    @rule(number=picks)
    def resume(self, number):
        sim, agent = self.sim, self.sim.agent(pick(self.sim.ids, number))
        if agent.state != "completed" and not agent.live:
            with sim.restarting(agent):
                sim.apply(events.ResumeRequested(agent))
        self.work()

    @precondition(lambda self: self.sim.core.requests)
    @rule(number=picks, answer=st.sampled_from(["once", "once", "no", "no", "tree", "always", "nobody"]))
    def decide(self, number, answer):
        agent = pick(self.sim.core.requests.values(), number)
        if answer == "nobody":
            self.sim.apply(events.TerminalClosed(agent.lead))
        else:
            self.sim.decide(agent, answer)
        self.work()

    @rule(number=picks)
    def merge(self, number):
        author = self.sim.agent(pick(self.sim.ids, number))
        with suppress(events.RefusedError):
            self.sim.apply(events.MergeRequested(Merge(author, author.target, Commands())))
        self.work()

    @rule(number=picks)
    def kill(self, number):
        self.sim.apply(events.StopRequested(self.sim.agent(pick(self.sim.ids, number)), CANCEL))
        self.work()

    @rule(number=picks, cancel_first=st.booleans())
    def signal(self, number, cancel_first):
        lead = self.sim.agent(pick(self.sim.ids, number)).lead
        if lead.live and lead.attached:
            if cancel_first:
                self.sim.apply(events.StopRequested(lead, CANCEL))
            self.sim.stopped.discard(lead.id)
            self.sim.apply(events.StopRequested(lead, SIGNAL))
        self.work()

    @has_workers
    @rule(number=picks, how=st.sampled_from(["fails", "is signalled", "dies", "loses its launcher"]))
    def lose_worker(self, number, how):
        worker = pick(self.sim.workers.values(), number)
        if how == "fails":
            self.sim.apply(events.StopRequested(worker.agent, FAILURE))
        elif how == "is signalled" and worker.agent.parent and worker.agent.ending is None:
            self.sim.apply(events.StopRequested(worker.agent, SIGNAL))
        else:
            self.sim.exit(worker, launcher_died=how == "loses its launcher")
        self.work()

    @has_workers
    @rule(number=picks)
    def end_shell(self, number):
        agent = pick(self.sim.workers.values(), number).agent
        mail = Mail(self.sim.new_id("m"), "notification", "a shell has ended")
        if agent.ending is None:
            self.sim.sent.append(("shell", agent.id, mail.id))
        self.sim.apply(events.MailPosted(agent, mail))
        self.work()

    @rule()
    def change_memory(self):
        self.sim.apply(events.MemoryChanged(not self.sim.core.memory_short))
        self.work()

    @rule(crashes=st.integers(0, 3))
    def restart(self, crashes):
        for _ in range(max(crashes, 1)):
            self.sim.restart(crash=crashes > 0)
            self.work()

    def teardown(self):
        with self.folder:
            try:
                for lead in self.sim.conversations[::2]:  # the others finish
                    self.sim.command(lead, "leave")
                self.sim.settle()
                invariants.when_idle(self.sim)
                self.reached.update(self.sim.reached)
            finally:
                self.sim.store.close()


class LimitedHall(RandomHall):
    def set_limits(self):
        self.sim.random = random = self.random
        budget, timeout = random.choice([None, 1.0, 3.0]), random.choice([None, 60.0, 500.0])
        self.limits = replace(self.limits, budget_usd=budget, timeout=timeout)
        counts = {name: random.choice([1, 2, None]) for name in ("missions", "agents")}
        self.sim.set_limits(HallLimits(usd_per_day=random.choice([1.5, 3.0, None]), **counts))
        self.submit("detached")

    @rule(name=st.sampled_from(HallLimits.__struct_fields__))
    def raise_limit(self, name):
        if (limit := getattr(self.sim.limits, name)) is not None and self.random.random() < 0.3:
            self.sim.set_limits(replace(self.sim.limits, **{name: limit + 1}))
        self.work(8)

    @rule()
    def pass_time(self):
        self.sim.pass_time(DAY_SECONDS / 2)
        self.work(8)


class DeliveringHall(RandomHall):
    modes = ("merge", "hold", "pr", "pr", None)
    verdicts = (*RandomHall.verdicts, "merged", "merged")

    def tool(self, worker):
        """Few subagents, so that many runs reach their end."""
        return super().tool(worker) if self.random.random() < 0.3 else ShowStatus()

    def work(self, steps=None):
        super().work(self.random.choice([0, 1, 3, 8, 30]) if steps is None else steps)

    @rule(number=picks, action=st.sampled_from(["reject", "merge", "merged", "closed"]))
    def review(self, number, action):
        self.work(100)
        lead = self.sim.agent(pick(self.sim.ids, number)).lead
        choices = {
            "reject": events.DeliveryRejected(
                lead, "closed" if lead.delivery and lead.delivery.url else None
            ),
            "merge": events.MergeRequested(Merge(lead, "main", Commands())),
        }
        with suppress(events.RefusedError):
            self.sim.apply(choices.get(action) or events.PullRequestEnded(lead, action))
        self.work()


class GoalHall(DeliveringHall):
    until = "make test"
    modes = ("merge", "hold", "pr", None, None)

    def set_limits(self):
        self.limits = replace(self.limits, max_attempts=2)

    def tool(self, worker):
        authors = [agent.id for agent in worker.agent.children if agent.branch]
        return CheckBranch(authors[-1]) if authors and self.random.random() < 0.5 else super().tool(worker)


SEARCH = settings(
    max_examples=int(os.environ.get("CORE_EXAMPLES", 7)),
    stateful_step_count=30,
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # shrinking takes minutes
    report_multiple_bugs=False,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize(
    ("machine", "first_leads", "teamwork", "wanted"),
    [
        pytest.param(RandomHall, ["slot", "detached", "attached"], 0, [], id="subagents"),
        pytest.param(RandomHall, ["slot", "detached", "attached"], 0.6, [], id="teams"),
        pytest.param(RandomHall, ["conversation"], 0.3, CHAT_SITUATIONS, id="conversations"),
        pytest.param(LimitedHall, ["slot", "attached", "conversation"], 0.3, LIMIT_SITUATIONS, id="limits"),
        pytest.param(
            DeliveringHall, ["slot", "detached", "attached"], 0.6, DELIVERY_SITUATIONS, id="delivery"
        ),
        pytest.param(GoalHall, ["slot", "detached", "attached"], 0.6, GOAL_SITUATIONS, id="goals"),
    ],
)
def test_the_invariants_hold_through_random_events(machine, first_leads, teamwork, wanted):
    reached = Counter()
    run_state_machine_as_test(lambda: machine(first_leads, teamwork, reached), settings=SEARCH)
    assert [situation for situation in wanted if not reached[situation]] == [], "the search is too narrow"
