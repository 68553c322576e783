"""Missions with `--deliver merge`, each a tree of its own, share their checks."""

from random import Random

import pytest
from msgspec.structs import replace

from hall.config.credentials import Credentials
from hall.core import events
from hall.protocol.git_jobs import CloseResult, Size
from hall.server.state_manager import StateManager
from raider_worker.protocol.redaction import fingerprints_of
from raider_worker.protocol.settings import Limits, Sandbox
from tests.hall.core.driver import CANCEL, CoreDriver, submission
from tests.hall.core.test_batches import Queue


class Backlog(Queue):
    """Each of `changes` has the settings in which one mission differs, and may name its environment."""

    def __init__(self, changes, faults=(), **limits):
        CoreDriver.__init__(self)
        self.faults, self.landed, self.checks, self.started, self.finished = faults, set(), 0, {}, {}
        self.authors, environments = [], {}
        self.hall.environment_of = environments.get
        for number, change in enumerate(map(dict, changes)):
            environments[name := f"m{number}"] = change.pop("environment", "")
            task = submission(
                name, deliver="merge", check="make", limits=Limits(max_merge_retries=0, **limits)
            )
            self.apply(replace(task, settings=replace(task.settings, **change)))
            self.authors.append(self.hall.live[name])
        self.numbers = {author.branch.name: number for number, author in enumerate(self.authors)}

    def deliver(self, authors=None, *, at_once=False):
        for author in authors or self.authors:
            self.now -= 3 * at_once
            self.finish(author)
            self.apply(events.WorktreeClosed(author, CloseResult(head="h", commits=1, size=Size(1, 1))))
        return self

    def ended(self, state):
        return {number for number, author in enumerate(self.authors) if author.state == state}


@pytest.mark.parametrize(("at_once", "checks"), [(True, 1), (False, 2)])
def test_twenty_missions_share_their_checks(at_once, checks):
    backlog = Backlog([{}] * 20).deliver(at_once=at_once).run()
    assert (backlog.checks, len(backlog.ended("completed"))) == (checks, 20)


@pytest.mark.parametrize(
    "change",
    [
        {"environment": "another"},
        {"sandbox": Sandbox()},
        {"protect": ("tests",)},
        {"merge_check": "tox"},
        {"limits": Limits(max_merge_batch=1)},
        {"until": "make goal"},
        {"deliver": "hold"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_mission_with_another_check_is_left_out(change):
    backlog = Backlog([{}, {}, change, {}]).deliver()
    backlog.end_job()
    assert backlog.batch() == [1, 3]


def test_trees_with_other_variables_or_secrets_have_other_environments(tmp_path):
    usual = Credentials({}, {}, [(b"A", b"1"), (b"B", b"2")], 0o22)
    (tmp_path / ".raider-hall").mkdir()
    manager = StateManager(tmp_path)
    manager.credentials = {
        "usual": usual,
        "reordered": replace(usual, environment=usual.environment[::-1]),
        "variable": replace(usual, environment=usual.environment[:1]),
        "umask": replace(usual, umask=0o77),
        "secret": replace(usual, fingerprints=fingerprints_of(["another key"])),
    }
    of = manager.core.environment_of
    assert [name for name in manager.credentials if of(name) == of("usual")] == ["usual", "reordered"]
    assert of("unknown") != of("also unknown")
    manager.store.close()


def test_the_others_land_when_a_mission_is_cancelled():
    backlog = Backlog([{}] * 4).deliver()
    backlog.end_job()
    backlog.apply(events.StopRequested(backlog.authors[2], CANCEL))
    assert backlog.run().landed == backlog.ended("completed") == {0, 1, 3}
    assert backlog.ended("cancelled") == {2}


def test_a_shared_check_does_not_use_up_a_timeout():
    backlog = Backlog([{}] * 3, [{2}], timeout=100).deliver(at_once=True)
    backlog.end_job()
    assert backlog.batch() == [0, 1, 2]
    backlog.now += 200
    backlog.apply(events.TimerFired())
    assert backlog.run().ended("completed") == {0, 1}


@pytest.mark.parametrize("seed", range(40))
def test_each_mission_lands_or_fails_for_its_own_fault(seed):
    random = Random(seed)
    count = random.randint(2, 12)
    faults = [{*random.sample(range(count), random.choice([1, 1, 2]))} for _ in range(random.randint(0, 4))]
    kinds = [{}, {}, {}, {"environment": "another"}, {"protect": ("tests",)}]
    backlog = Backlog(random.choices(kinds, k=count), faults)
    for author in random.sample(backlog.authors, count):
        backlog.deliver([author], at_once=random.random() < 0.5)
        if random.random() < 0.2:
            backlog.end_job()
    failed = backlog.run().ended("failed")
    assert backlog.landed == backlog.ended("completed") == {*range(count)} - failed
    assert all(backlog.fails(backlog.landed | {number}) for number in failed)
