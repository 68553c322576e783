"""A lead starts N subagents in one message. Each reads three files, and reports."""

import asyncio
import re
import threading
import time
from functools import partial
from pathlib import Path
from statistics import median

from tests.bench.baseline import installed
from tests.bench.model import Answer
from tests.bench.site import Site, medians, megabytes, spawn, team_of

READS = 3
PATIENCE = 120
PEER = ("openai-agents==0.28.0", "openai==3.76.1")


def add_options(parser):
    parser.add_argument("--team", type=int, default=100, help="subagents for `fanout`; `thousand` takes 10 x")


def fanout(model, options):
    peer = [installed(PEER[0], *PEER) / "python", Path(__file__).with_name("openai_agents_team.py")]
    count, few = options.team, options.team // 5
    with Site(model) as warm, Site(model) as cold, Site(model) as other:
        warm.start_hall()
        found = medians(
            options.runs,
            warm=partial(fan_out, warm, team_of(count), count),
            cold=partial(fan_out, cold, team_of(count), count),
            peer=partial(fan_out, other, peer, count, lambda task: ("reader", {"input": task})),
        )
        small = fan_out(cold, team_of(few), few)
    for name, label, target in (("warm", "Hall running", 0.45), ("cold", "cold", 0.65)):
        ratio = found[name]["total"] / found["peer"]["total"]
        yield f"N={count}, {label}: {_phases(found[name])}, {ratio:.2f} x the peer (target {target} x)"
    yield f"N={count}, openai-agents: {_phases(found['peer'])}"
    yield f"N={few}, cold: {_phases(small)}"
    yield f"each added agent: {(found['cold']['memory'] - small['memory']) / (count - few):.2f} MB"


def thousand(model, options):
    few, many = options.team, 10 * options.team
    with Site(model) as site:
        fan_out(site, team_of(1), 1)  # not counted
        rounds = [[fan_out(site, team_of(count), count) for count in (few, many)] for _ in range(3)]
    small = median(first["total"] for first, _ in rounds)
    large = sorted((second for _, second in rounds), key=lambda found: found["total"])[1]
    yield f"N={many:,}, cold: {_phases(large)}, {large['total'] / small:.1f} x N={few} (target 10 x)"


ROWS = (fanout, thousand)


def _phases(found):
    phases = ", ".join(f"{name} {found[name]:.2f}" for name in ("start", "spawn", "work"))
    return f"{found['total']:.2f} s ({phases}), {found['memory']:.0f} MB"


def fan_out(site, command, count, delegate=spawn):
    """The subagents' first answers are held until all have asked. Memory is read then, off the clock."""
    for step in range(READS):
        site.write(f"notes-{step}.txt", f"some notes, part {step}\n" * 100)
    gate, all_asked, times, firsts, reports = asyncio.Event(), threading.Event(), {}, [], set()

    async def script(asked):
        if "LEAD" in asked.task:
            times[asked.steps] = asked.at
            reports.update(re.findall(r"REPORT \d+", asked.last))
            return (
                Answer("Done.")
                if asked.steps
                else Answer(calls=[delegate(f"PART {n}") for n in range(count)])
            )
        if asked.steps == 0:
            firsts.append(asked.at)
            if len(firsts) == count:
                all_asked.set()
            await gate.wait()
        elif "some notes" not in asked.last:
            return Answer("The read failed.")
        if asked.steps < READS:
            return Answer(calls=[("read_file", {"path": f"notes-{asked.steps}.txt"})])
        return Answer(f"REPORT {re.search(r'PART (.[0-9]*)', asked.task)[1]}")

    site.model.script = script
    began = time.monotonic()
    process = site.launch(*command)
    while not all_asked.wait(0.5):
        is_hopeful = process.poll() is None and time.monotonic() < began + PATIENCE
        assert is_hopeful, f"only {len(firsts)} of {count} were alive at once\n{site.output()}"
    held = time.monotonic()
    memory = megabytes(site.processes())
    site.model.release(gate)
    released = time.monotonic()
    site.check(process)
    total = time.monotonic() - began - (released - held)
    assert len(reports) == count, f"{len(reports)} of {count} reports arrived"
    return {
        "start": times[0] - began,
        "spawn": firsts[-1] - times[0],
        "work": times[1] - released,
        "total": total,
        "memory": memory,
    }
