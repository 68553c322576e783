"""The memory of agents that wait, and the time that one takes to get its process back."""

import asyncio
import time
from statistics import median

from tests.bench.model import Answer
from tests.bench.site import Site, megabytes, spawn
from tests.support.daemon import agents
from tests.support.world import eventually

FOR_EVER = 3600
ASKER = "raiders: {asker: {approvals: wait}}\n"


def add_options(parser):
    parser.add_argument("--waiters", type=int, default=200, help="for the row `waiting`")
    parser.add_argument("--wait", type=float, default=60, help="seconds, for the row `waiting`")


def waiting(model, options):
    """A third each waits for an approval, for a child in the foreground, and for a child's mail."""
    chains = options.waiters // 3

    async def script(asked):
        if "WARM" in asked.task:
            return Answer("Done.") if asked.steps else Answer(calls=[spawn("EMPTY")])
        if asked.steps or "EMPTY" in asked.task:
            return Answer("Waiting.")
        if "LEAD" in asked.task:
            return Answer(calls=[spawn("MAIL")] * chains)
        if "MAIL" in asked.task:
            return Answer(calls=[spawn("CHILD", run_in_background=True)])
        return Answer(calls=[spawn("ASK") if "CHILD" in asked.task else ("bash", {"command": "tee made"})])

    def start(site, setting=""):
        site.write(".raider-hall.yml", ASKER + setting)
        site.start_hall()
        site.hall("run", "WARM")
        before = megabytes(site.processes())
        site.hall("spawn", "asker", "LEAD", "-o", f"max_agents={3 * chains}")
        eventually(lambda: sum(agent.state == "waiting" for agent in agents(site)) == 3 * chains + 1)
        return before

    def each(site, before):
        site.check_agents(completed=2, waiting=3 * chains + 1)
        assert sum(bool(agent.request) for agent in agents(site)) == chains
        return (megabytes(site.processes()) - before) / (3 * chains + 1)

    model.script = script
    with Site(model, options.baseline) as site:
        released = each(site, start(site))  # which waiting does not change
    with Site(model) as site:
        before = start(site, f"park_after: {options.wait / 2}\n" * (options.wait < 60))
        time.sleep(options.wait)
        now = each(site, before)
    yield f"each agent: {now:.3f} MB (target 0.2), {now / released:.3f} x the released {released:.1f} MB"


def wake(model, options):
    for background in (False, True):
        yield f"{'background' if background else 'foreground'}: {_wake_ms(model, background, 50):.1f} ms"


def wake_parked(model, options):
    for background in (False, True):
        kept, parked = (_wake_ms(model, background, 30, park_after) for park_after in (FOR_EVER, 0))
        kind = "background" if background else "foreground"
        yield f"{kind}: {parked:.1f} ms (target 25), {parked / kept:.2f} x the {kept:.1f} ms with a process"


def _wake_ms(model, background, count, park_after=FOR_EVER):
    """The median time from a subagent's answer to its parent's next request."""
    waits, answered = [], []

    async def script(asked):
        if "LEAD" not in asked.task:
            await asyncio.sleep(0.1)  # by now its parent waits
            while not park_after and agents(site)[0].pid:
                await asyncio.sleep(0.05)
            answered.append(time.monotonic())
            return Answer("REPORT")
        if "REPORT" in asked.last:
            waits.append(asked.at - answered[-1])
        elif asked.steps:
            return Answer("Waiting.")
        more = [spawn("PART", run_in_background=background)]
        return Answer(calls=more) if len(waits) < count else Answer("Done.")

    with Site(model) as site:
        model.script = script
        site.write(".raider-hall.yml", f"park_after: {park_after}\n")
        site.hall("run", "LEAD")
        site.check_agents(completed=count + 1)
    return median(waits) * 1000


ROWS = (waiting, wake, wake_parked)
