"""The merge queue's batches, against a model of the git job in which a commit is a set of branches."""

import math
from random import Random

import pytest
from msgspec.structs import replace

from hall.core import events
from hall.core.records import Merge
from hall.protocol.git_jobs import POSTPONED, CloseResult, Commands, Commit, MergeResult
from raider_worker.protocol import stream
from raider_worker.protocol.messages import MergeBranch
from raider_worker.protocol.rows import TargetCheck
from raider_worker.protocol.settings import Limits
from tests.hall.core.driver import CANCEL, ISOLATED, CoreDriver
from tests.hall.core.invariants import check_merge_queue


class Queue(CoreDriver):
    """`faults` are the sets of branches that fail the check together."""

    def __init__(self, count, faults=(), **limits):
        super().__init__()
        self.faults, self.landed, self.checks, self.started, self.finished = faults, set(), 0, {}, {}
        self.boss = self.lead(check="make", limits=Limits(max_merge_retries=0, **limits))
        self.boss.tree.target_check = TargetCheck(status="passed", command="make", target="main")
        self.authors = []
        for number in range(count):
            self.authors.append(author := self.spawn(self.boss, role=ISOLATED, name=f"b{number}"))
            self.finish(author)
            self.apply(events.WorktreeClosed(author, CloseResult(commits=1)))
        self.numbers = {author.branch.name: number for number, author in enumerate(self.authors)}

    def apply(self, event):
        super().apply(event)
        check_merge_queue(self.hall)
        for effect in self.effects:
            match effect:
                case events.StartMerge():
                    self.job = effect.job
                case events.PublishEvent(_, stream.MergeStarted() as started):
                    self.started[started.name] = started
                case events.PublishEvent(author, stream.MergeFinished() as end):
                    assert self.finished.setdefault(self.authors.index(author), end) is end, "it ends twice"

    def request(self, *, at_once=False):
        for author in self.authors:
            self.now -= at_once
            self.invoke(self.boss, MergeBranch(author.id))
        return self

    def batch(self):
        return [self.numbers[job.name] for job in (self.job, *self.job.behind)]

    def fails(self, branches):
        return any(fault <= branches for fault in self.faults)

    def end_job(self):
        first, batch = self.hall.current_merge, self.batch()
        files, known = self.landed | {*batch}, self.job.suspected_of
        tree = str(sorted(files))
        self.checks += not first.aborted and not (known and known.tree == tree)
        if first.aborted:
            result = POSTPONED if batch[1:] else MergeResult(status="refused")
        elif not self.fails(files):
            self.landed = files
            result = MergeResult(status="merged", commits=[Commit("c", "Add")], checked_with=len(batch) - 1)
        elif batch[1:]:
            result = replace(POSTPONED, suspected=True, tree=tree)
        else:
            result = MergeResult(status="check_failed", tree=tree)
        self.apply(events.MergeAttempted(first, replace(result, behind=[result] * len(batch[1:]))))

    def run(self):
        while self.hall.current_merge:
            self.end_job()
        return self

    def failed(self):
        return {number for number, end in self.finished.items() if end.status == "check_failed"}


@pytest.mark.parametrize(("at_once", "checks"), [(True, 1), (False, 2)])
def test_twenty_branches_share_their_checks(at_once, checks):
    queue = Queue(20).request(at_once=at_once).run()
    assert (queue.checks, len(queue.landed)) == (checks, 20)
    assert f"`make` passed on it together with {20 - checks} other branches" in queue.finished[7].message
    assert queue.started["b7"].together_with == [f"b{n}" for n in range(checks - 1, 20) if n != 7]
    for bad in range(20):
        queue = Queue(20, [{bad}]).request(at_once=at_once).run()
        assert queue.checks <= 6 + checks
        assert (queue.failed(), len(queue.landed)) == ({bad}, 19)


@pytest.mark.parametrize(("limit", "checks"), [(1, 7), (3, 3)])
def test_the_batch_can_be_limited(limit, checks):
    assert Queue(7, max_merge_batch=limit).request(at_once=True).run().checks == checks


def test_a_target_that_is_known_to_fail_costs_one_check_for_each_branch():
    queue = Queue(6, [set()])
    queue.boss.tree.target_check = TargetCheck(status="failed", command="make", target="main")
    assert (queue.request().run().checks, len(queue.failed())) == (6, 6)


def test_only_the_same_check_on_the_same_target_is_shared():
    queue = Queue(6)
    same = queue.boss.tree.commands
    requests = [("main", same), ("main", same), ("next", same), ("main", Commands(check="tox"))]
    for author, fields in zip(queue.authors, [*requests, *requests[1:3]], strict=True):
        queue.apply(events.MergeRequested(Merge(author, *fields)))
    batches = []
    while queue.hall.current_merge:
        batches.append(queue.batch())
        queue.end_job()
    assert batches == [[0], [1, 4], [2, 5], [3]]


def test_a_batch_starts_again_without_a_cancelled_member():
    queue = Queue(4)
    waiters = [queue.spawn(queue.boss) for _ in queue.authors]
    for waiter, author in zip(waiters, queue.authors, strict=True):
        queue.invoke(waiter, MergeBranch(author.id))
    queue.end_job()
    queue.apply(events.StopRequested(waiters[2], CANCEL))
    assert queue.effect(events.AbortMerge).merge.author is queue.authors[1]
    assert (queue.run().landed, queue.finished[2].status) == ({0, 1, 3}, "refused")


@pytest.mark.parametrize("seed", range(60))
def test_each_branch_lands_or_is_blamed_for_its_own_failure(seed):
    random = Random(seed)
    count = random.randint(2, 16)
    faults = [
        {*random.sample(range(count), random.choice([1, 1, 2]))} for _ in range(random.randint(0, count))
    ]
    faults += [set()] * (seed % 10 == 0)  # the target itself
    queue = Queue(count, faults, max_merge_batch=random.choice([2, 5, 32, 32]))
    for author in random.sample(queue.authors, count):
        queue.now -= random.random() < 0.5
        queue.invoke(queue.boss, MergeBranch(author.id))
        if random.random() < 0.2:
            queue.end_job()
    queue.run()
    assert queue.failed() == {*range(count)} - queue.landed and len(queue.finished) == count
    assert all(queue.fails(queue.landed | {number}) for number in queue.failed())
    assert queue.checks <= 2 * count + 3 * math.log2(count)
