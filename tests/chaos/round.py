"""One round: a mission, some faults at random moments, then as much resuming as a user would do."""

import time
from contextlib import suppress
from dataclasses import replace

import psutil

from hall.store.reader import read_store
from hall.workspace.lock import read_hall_info
from tests.chaos.gate import Gate
from tests.support.model import Reply
from tests.support.world import PATIENCE, eventually

FAULT_RATE = 0.12
ORPHAN_SECONDS = 10
SOON = {"retry-after-ms": "30"}


class Round:
    HALL_FILE = "cancel_grace: 0.3\nforge_poll_seconds: 1\n"
    RESUMED = "crash", "journal"  # the reasons after which a user has to resume
    flags = ()

    def __init__(self, world, server, disk, random, name, tally, game):
        self.disk = disk
        self.world, self.server, self.random, self.tally = world, server, random, tally
        self.name, self.game = name, game(world, random, name)
        self.provider_random = type(random)(random.random())  # the server's threads draw in no fixed order
        self.notes, self.disruptions = [], []

    def run(self):
        self.server.script = self.answer
        self.server.requests.clear()
        self.HALL_FILE += f"park_after: {self.provider_random.choice([0, 0.05, 30])}\n"
        self.world.write(".raider-hall.yml", self.HALL_FILE)
        self.start()
        self.disrupt()
        document = self.finish()
        self.expect_alive(2)  # the Hall and its fork server
        self.tally.update(agents=len(document["agents"]), requests=len(self.server.requests))
        self.tally.update({"tasks merged": len(document["tasks"])})
        return self.faults(document)

    def start(self):
        if not self.game.files:
            self.spawn()
            return
        aimed = self.random.choice([self.kill_in_checkout] * 3 + [self.fill_in_checkout])
        place = self.random.choice(["checkout"] * 3 + ["worktree"])
        gate = Gate(self.world)
        gate.arm(place, self.game.files)
        self.spawn()
        aimed(gate, eventually(gate.caught, f"git to write a file in a {place}"), place)

    def spawn(self):
        engine = self.random.choice([["-e", "openai", "-o", "api=responses"]] * 3 + [["-e", "anthropic"]])
        limit = f"max_concurrent_agents={self.random.randint(1, 6)}"
        flags = ["-o", limit, *engine, *self.flags, *self.game.flags]
        self.lead = self.world.hall("spawn", "general-purpose", f"TASK {self.name}", *flags).stdout.strip()

    def disrupt(self):
        for _ in range(self.random.randint(1, 4)):
            self.wait_for_requests(self.random.randint(0, self.game.size))
            self.disrupt_once()

    def disrupt_once(self):
        disruptions = [self.kill_worker] * 4 + [self.kill_hall] * 3 + [self.fill_disk] * 2
        disruption = self.random.choice([*disruptions, self.kill_fork_server, self.stop_hall, self.send])
        time.sleep(self.random.uniform(0, 0.12))
        self.disruptions.append(disruption.__name__)
        disruption()

    def faults(self, document):
        rejected = [f"invalid request: {reason}" for reason in self.server.rejected]
        return rejected + self.game.faults(self.world, self.server.requests, document, self.notes)

    def answer(self, request):
        if not request.task.startswith("TASK"):
            self.server.rejected.append(f"an agent has lost its task, and begins with {request.task!r}")
            return Reply("There is no task.", status=400)
        reply = self.game.play(request)
        time.sleep(self.provider_random.uniform(0, 0.06))
        if self.provider_random.random() >= FAULT_RATE:
            return reply
        kind = self.provider_random.choice(["429s", "529s", "cut streams"])
        self.tally[kind] += 1
        return (
            replace(reply, cut=True)
            if kind == "cut streams"
            else Reply("Later.", status=int(kind[:3]), headers=SOON)
        )

    def wait_for_requests(self, count):
        goal = len(self.server.requests) + count
        eventually(lambda: len(self.server.requests) >= goal or not self.live_agents(), "progress")

    def live_agents(self):
        with read_store(self.world.root) as store:
            return store.agents("queued", "running", "waiting")

    def kill(self, what, pids):
        for process in self.world.processes():
            if process.pid in pids:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    self.tally[f"{what} killed"] += 1

    def kill_worker(self):
        if pids := [agent.pid for agent in self.live_agents() if agent.pid]:
            self.kill("workers", [self.random.choice(pids)])

    def kill_fork_server(self):
        children = psutil.Process(read_hall_info(self.world.root).pid).children()
        self.kill("fork servers and git jobs", [child.pid for child in children])

    def kill_hall(self):
        self.kill("Halls", [read_hall_info(self.world.root).pid])
        # What a killed supervisor has left to this Hall may have to wait for the next one.
        if self.random.random() < 0.5 and "kill_fork_server" not in self.disruptions:
            self.expect_alive(0)
        else:  # the next one meets the last one's workers
            eventually(lambda: read_hall_info(self.world.root) is None, "the Hall's death")
        self.world.hall("start", "--daemon")

    def kill_in_checkout(self, gate, git, place):
        """While git writes the files, or within moments of the first change to the user's checkout."""
        job, hall = git.parent(), psutil.Process(read_hall_info(self.world.root).pid)
        victims = self.random.choice(
            [["git"], ["job"], ["Hall"], ["job", "git"], *[["Hall", "job", "git"]] * 2]
        )
        if place == "checkout" and self.random.random() < 0.6:
            folder, delay = self.world.root, self.random.choice([0, 0, 0.005, 0.02])
            before, deadline = folder.stat().st_mtime_ns, time.monotonic() + PATIENCE
            gate.open()
            while folder.stat().st_mtime_ns == before:  # `eventually` would be too late
                assert time.monotonic() < deadline, "the checkout was never updated"
                time.sleep(0.0002)
            time.sleep(delay)
        with suppress(psutil.NoSuchProcess):
            job.suspend()
            processes = {"Hall": [hall], "job": [job], "git": job.children()}
            for process in (process for victim in victims for process in processes[victim]):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.resume()
        self.disruptions.append(f"kill {'+'.join(victims)} in a {place}")
        self.tally["kills in mid-checkout"] += 1
        gate.open()
        if "Hall" in victims:
            eventually(lambda: read_hall_info(self.world.root) is None, "the Hall's death")
            if "job" in victims:
                assert not (damage := self.game.damage(self.world)), damage
            self.world.hall("start", "--daemon")
        self.game.edit(self.world)

    def fill_in_checkout(self, gate, *_):
        self.disruptions.append("fill_in_checkout")
        self.fill_disk(gate.open)
        self.game.edit(self.world)

    def fill_disk(self, then=lambda: None):
        with self.disk.full(room=self.random.choice([0, 0, 4096, 16384, 65536])):
            then()
            time.sleep(self.random.uniform(0.3, 1.5))
        self.tally["full disks"] += 1

    def stop_hall(self):
        self.world.hall("stop")
        self.tally["Halls stopped"] += 1
        assert not self.world.processes(), "`hall stop` left processes"
        self.world.hall("start", "--daemon")

    def send(self):
        note = f"NOTE user{len(self.notes)};"
        if self.world.hall("send", self.lead, note, code=None).returncode == 0:
            self.notes.append(note)

    def finish(self):
        for _ in range(5):
            document = self.world.json("wait", self.lead, code=None)
            if document.get("reason") not in self.RESUMED:
                break
            self.world.hall("resume", self.lead)
        return document

    def idle_job(self):
        """The one process that a live Hall keeps for its next git job. A job that hangs would be a second."""
        with suppress(psutil.NoSuchProcess):
            info = read_hall_info(self.world.root)
            for child in psutil.Process(info.pid).children() if info else []:
                if "hall.git" in child.cmdline() and not child.children():
                    return {child}
        return set()

    def expect_alive(self, count):
        try:
            eventually(
                lambda: len({*self.world.processes()} - self.idle_job()) == count, seconds=ORPHAN_SECONDS
            )
        except AssertionError:
            alive = [process.as_dict(["cmdline", "status"]) for process in self.world.processes()]
            raise AssertionError(f"{count} processes should be left, not {alive}") from None
