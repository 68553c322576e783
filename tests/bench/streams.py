"""Many agents that stream at once."""

import asyncio
import threading
import time
from statistics import median

from tests.bench.fanout import PATIENCE
from tests.bench.model import Answer
from tests.bench.site import Site, cpu_seconds, spawn, team_of
from tests.support.daemon import agents

RATE = 50  # tokens a second


def add_options(parser):
    parser.add_argument("--streams", type=int, default=1000, help="agents in `streams` and `endings`")
    parser.add_argument("--stream-seconds", type=int, default=20, help="for the same rows")


def token(model, options):
    """All of the Hall's time from the first token to the last report, less that of answers of one token."""
    count, seconds, costs = 100, 20, {}
    for commit in (options.baseline, None):
        with Site(model, commit) as site:
            hall = site.start_hall()
            short, long = (Streams(site, hall, count, tokens).finish() for tokens in (1, seconds * RATE))
            costs[commit] = (long - short) / (count * (seconds * RATE - 1)) * 1e6
    old, new = costs.values()
    yield f"N={count}: {new:.0f} µs of the Hall's time, {new / old:.2f} x {old:.0f} µs (target 0.2 x)"


def streams(model, options):
    """All begin and end at the same moment."""
    count, seconds, late = options.streams, options.stream_seconds, []
    for name, commit in (("released", options.baseline), ("now", None)):
        with Site(model, commit) as site:
            run = Streams(site, hall := site.start_hall(), count, seconds * RATE)
            calm = median(site.timed("ps") for _ in range(5))
            run.release()
            time.sleep(window := seconds / 4)  # by now the pauses between reads have grown
            before = cpu_seconds(hall), time.process_time()
            time.sleep(window)
            load, server = cpu_seconds(hall) - before[0], time.process_time() - before[1]
            busy = median(site.timed("ps") for _ in range(5))
            assert time.monotonic() < run.began + seconds, "ps was so slow that the streams ended first"
            run.finish()
        late.append(run.lateness)
        yield (
            f"N={count:,}, {name}: the Hall {load / window:.0%} of a core, the model server "
            f"{server / window:.0%}; ps {busy * 1000:.0f} ms, {busy / calm:.2f} x before the streams"
        )
    yield f"the last report: {late[1]:.2f} s late (target 2 s), {late[1] / late[0]:.2f} x {late[0]:.2f} s"


def endings(model, options):
    """How much of the delay in `streams` comes from so many agents ending together."""
    count, seconds = options.streams, options.stream_seconds
    with Site(model) as site:
        hall = site.start_hall()
        (run := Streams(site, hall, count, 1)).finish()
        yield f"N={count:,}, one token each, at the same moment: the last report {run.lateness:.2f} s late"
        (run := Streams(site, hall, count, seconds * RATE, spread=seconds / 2)).finish()
        yield f"streams of {seconds} s that begin over {seconds / 2:g} s: {run.lateness:.2f} s (target 2 s)"


class Streams:
    """A lead's subagents, whose answers are held back until all have asked."""

    def __init__(self, site, hall, count, tokens, spread=0):
        self._site, self._hall, self._count, self._tokens, self._spread = site, hall, count, tokens, spread
        self._gate, self._all_asked, self._asked = asyncio.Event(), threading.Event(), 0
        self._earlier, self.began = len(agents(site)), None
        site.model.script = self._script
        self._process = site.launch(*team_of(count))
        assert self._all_asked.wait(PATIENCE), site.output()

    def release(self):
        self.began, self.cpu_before = time.monotonic(), cpu_seconds(self._hall)
        self._site.model.release(self._gate)

    def finish(self):
        """Returns the Hall's CPU time since the release."""
        if self.began is None:
            self.release()
        self._site.check(self._process)
        spent = cpu_seconds(self._hall) - self.cpu_before
        self._site.check_agents(completed=self._earlier + self._count + 1)
        assert self._words == self._count * self._tokens, f"the lead got {self._words} tokens"
        return spent

    async def _script(self, asked):
        if "LEAD" not in asked.task:
            self._asked = place = self._asked + 1
            if place == self._count:
                self._all_asked.set()
            await self._gate.wait()
            await asyncio.sleep(self._spread * place / self._count)
            return Answer("~", repeat=self._tokens, pause=1 / RATE)
        if not asked.steps:
            return Answer(calls=[spawn("PART")] * self._count)
        self.lateness = asked.at - self.began - self._spread - self._tokens / RATE
        self._words = asked.last.count("~")
        return Answer("Done.")


ROWS = (token, streams, endings)
