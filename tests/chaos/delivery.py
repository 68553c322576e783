"""A team round with `--deliver`, in which one more failure strikes in the middle of the delivery."""

import shlex
from contextlib import suppress
from dataclasses import replace
from threading import Event

import psutil

from hall.store.reader import read_store
from hall.workspace.lock import read_hall_info
from tests.chaos.builders import Builders
from tests.chaos.gate import Gate
from tests.chaos.round import Round
from tests.support.forges.server import DROP
from tests.support.forges.site import WRITER
from tests.support.git import git
from tests.support.world import eventually

MODES = "pr", "merge", "hold"
STATES = {"pr": "opened", "merge": "merged", "hold": "held"}


def connect(world, site):
    """Gives the workspace a forge."""
    git(world.root, "remote", "add", "origin", site.clone_url())
    (world.home / ".raider").mkdir(exist_ok=True)
    (world.home / ".raider/config.yml").write_text(f"forges: [{{kind: gitlab, url: '{site.url}'}}]\n")
    world.env["GITLAB_TOKEN"] = site.token


class Delivery(Round):
    RESUMED = (*Round.RESUMED, "undelivered", "goal_unmet", "worktree")

    def __init__(self, *arguments, site, mode):
        super().__init__(*arguments, Builders)
        self.site, self.mode, self.flags = site, mode, ["--deliver", mode]
        self.has_finished, self.may_finish = Event(), Event()
        self.pulls_before = len(site.pulls())
        # A check waits for as long as this file exists, and writes into it.
        self.pause = self.world.folder / "pause-check"
        file = shlex.quote(str(self.pause))
        wait = f"while [ -e {file} ]; do echo > {file}.on; sleep 0.01; done"
        flags = self.game.flags[2:]  # hall_merge needs no permission
        self.game.flags = [flag.replace("merge_check=", f"merge_check={wait}; ") for flag in flags]
        check = next(flag for flag in self.game.flags if flag.startswith("merge_check="))
        self.flags += ["--until", check.partition("=")[2]]

    def start(self):
        git(self.world.root, "push", "-q", self.site.clone_url(WRITER), "main")
        self.spawn()

    def answer(self, request):
        """The lead's last answer waits until the random failures are over."""
        if (reply := super().answer(request)).text != "All is merged.":
            return reply
        self.has_finished.set()
        return replace(reply, until=self.may_finish)

    def wait_for_requests(self, count):
        goal = len(self.server.requests) + count
        self.until(lambda: len(self.server.requests) >= goal or self.has_finished.is_set(), "progress")

    def disrupt(self):
        super().disrupt()
        assert git(self.world.root, "rev-parse", "main") == self.game.start, "main moved during the run"
        {"pr": self.strike_publishing, "merge": self.strike_landing, "hold": self.strike_check}[self.mode]()
        self.disrupt_once()

    def strike_landing(self):
        gate = Gate(self.world)
        gate.arm("checkout", self.game.files)
        self.may_finish.set()
        self.kill_in_checkout(gate, self.until(gate.caught, "the landing"), "checkout")

    def strike_check(self):
        self.until(self.has_finished.is_set, "the lead's answer")  # the next check is the run branch's
        self.pause.touch()
        self.may_finish.set()
        self.until((running := self.pause.with_suffix(".on")).exists, "the check")
        self.kill_hall_or_job("the check", self.pause.unlink)
        running.unlink()

    def strike_publishing(self):
        """The branch is pushed. The forge has made the pull request, or has not, and its answer is lost."""
        asked, go_on, is_made = Event(), Event(), self.random.random() < 0.5

        def lose_answer(_):
            asked.set()
            go_on.wait()
            return DROP

        self.site.fail("POST .*merge_requests$", lose_answer, after=is_made)
        self.may_finish.set()
        self.until(asked.is_set, "the pull request")
        self.kill_hall_or_job(f"a pull request that is {'made' if is_made else 'not made'}", go_on.set)

    def kill_hall_or_job(self, moment, then):
        hall = psutil.Process(read_hall_info(self.world.root).pid)
        victims = self.random.choice([["Hall"], ["job"], ["Hall", "job"]])
        jobs = [job for job in hall.children() if {"hall.git", "hall.publishing"} & {*job.cmdline()}]
        assert {*jobs} - self.idle_job(), f"no job is running at {moment}"
        for process in [hall] * ("Hall" in victims) + jobs * ("job" in victims):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.disruptions.append(f"kill {'+'.join(victims)} at {moment}")
        self.tally[f"kills at {moment}"] += 1
        then()
        if "Hall" in victims:
            eventually(lambda: read_hall_info(self.world.root) is None, "the Hall's death")
            self.world.hall("start", "--daemon")

    def until(self, condition, what):
        """Resumes the lead whenever a failure has ended it."""

        def is_reached():
            if not self.live_agents():
                self.world.hall("resume", self.lead)
            return condition()

        return eventually(is_reached, what)

    def finish(self):
        """Then the user accepts the work, so that the team round's checks apply to it."""
        document, root = super().finish(), self.world.root
        delivery = document["delivery"]
        has_run_again = self.mode == "merge" and self.notes and delivery["state"] == "empty"
        assert delivery["state"] == STATES[self.mode] or has_run_again, f"{delivery}: {document.get('error')}"
        assert document["goal"]["passed"], document["goal"]
        assert self.mode == "merge" or git(root, "rev-parse", "main") == self.game.start, "main has moved"
        pulls = self.site.pulls()[self.pulls_before :]
        assert len(pulls) == (self.mode == "pr"), f"the run has these pull requests: {pulls}"
        if self.mode == "hold":
            self.world.hall("merge", self.lead)
        elif self.mode == "pr":
            assert self.site.tip(delivery["branch"]) == git(root, "rev-parse", delivery["branch"])
            self.site.merge(pulls[0].number)
            eventually(lambda: self.stored_lead().branch.state != "kept", "the daemon to clean up")
            git(root, "pull", "-q", "--ff-only", self.site.clone_url(WRITER), "main")
        if self.mode != "pr":
            landed = [(landing.before, landing.after) for landing in self.stored_lead().landings]
            assert landed == [(self.game.start, git(root, "rev-parse", "main"))], f"it recorded {landed}"
        self.tally[f"deliveries by {self.mode}"] += 1
        return document

    def stored_lead(self):
        with read_store(self.world.root) as store:
            return store.agent(self.lead)
