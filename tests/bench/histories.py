"""What a long conversation costs: the Hall for each call, and the agent for each step."""

from itertools import pairwise
from statistics import mean, median

from tests.bench.fanout import fan_out
from tests.bench.model import Answer
from tests.bench.site import Site, cpu_seconds, spawn, team_of

NOTES = ("x" * 92 + "\n") * 40  # 4 kB, once its lines are numbered


def add_options(parser):
    parser.add_argument("--readers", type=int, default=5, help="agents of 200 steps, for the row `gateway`")


def gateway(model, options):
    with Site(model) as site:
        now = _cpu_per_call(site, options.readers)
    with Site(model, options.baseline) as site:
        before = _cpu_per_call(site, options.readers)
    with Site(model) as site:
        short = _cpu_per_call(site, options.readers, notes="x\n")
    yield (
        f"the Hall's CPU for a call of {now['size'] / 1000:.0f} kB on average: {now['cpu'] * 1000:.2f} ms, "
        f"against {before['cpu'] * 1000:.2f} ms released: {now['cpu'] / before['cpu']:.2f} x (target 0.33 x)"
    )
    yield (
        f"for a call of {short['size'] / 1000:.0f} kB: {short['cpu'] * 1000:.2f} ms, "
        f"so the history adds {now['cpu'] / short['cpu'] - 1:.0%}"
    )


def _cpu_per_call(site, readers, notes=NOTES, steps=200):
    sizes = []

    async def script(asked):
        if "LEAD" in asked.task:
            return Answer("Done.") if asked.steps else Answer(calls=[spawn("PART")] * readers)
        sizes.append(asked.size)
        return _read_notes(asked, steps - 1)

    hall = site.start_hall()
    site.write("notes", notes)
    fan_out(site, team_of(1), 1)  # loads the SDK
    site.model.script, before = script, cpu_seconds(hall)
    site.hall("run", "LEAD", "-o", f"max_concurrent_agents={readers}")
    spent = cpu_seconds(hall) - before
    site.check_agents(completed=3 + readers)
    assert len(sizes) == readers * steps
    assert max(sizes) > steps * len(notes), "the reads failed, or it was compacted"
    return {"cpu": spent / len(sizes), "size": mean(sizes)}


def long(model, options):
    requests = []

    async def script(asked):
        requests.append(asked)
        return _read_notes(asked, 500)

    with Site(model) as site:
        site.write("notes", NOTES)
        model.script = script
        site.hall("run", "LEAD")
    assert len(requests) == 501 and requests[-1].size > 500 * 4000, "the reads failed, or it was compacted"
    times = []
    for first in (1, 225, 450):
        steps = requests[first : first + 51]
        times.append(median(b.at - a.at for a, b in pairwise(steps)))
        size = mean(step.size for step in steps)
        yield f"steps {first} to {first + 50}: {times[-1] * 1000:.1f} ms for a request of {size / 1e6:.2f} MB"
    yield f"the last against the first: {times[-1] / times[0]:.2f} x (target 1.5 x)"


def _read_notes(asked, times):
    read = "read_file", {"path": "notes", "limit": 2000 + asked.steps}  # equal calls would count as a loop
    return Answer(calls=[read]) if asked.steps < times else Answer("Done.")


ROWS = (gateway, long)
