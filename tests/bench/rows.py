"""One function for each row of the table. Each yields its findings as lines."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial

from tests.bench.fanout import PATIENCE, fan_out
from tests.bench.model import Answer
from tests.bench.site import Site, cpu_seconds, in_turns, medians, spawn, team_of
from tests.support.daemon import agents
from tests.support.world import eventually


def claude(model, options):
    if not options.claude:
        yield "left out: name the program with --claude"
        return

    def one_process_each():
        asked, gate = [], asyncio.Event()

        async def script(request):
            if request.has_tools:
                asked.append(request.at)
                await gate.wait()
            return Answer("Done.")

        model.script, began = script, time.monotonic()
        command = [options.claude, "-p", "PART", "--system-prompt", "Report.", "--tools", "Read"]
        processes = [other.launch(*command) for _ in range(20)]
        eventually(lambda: len(asked) == 20)
        model.release(gate)
        for process in processes:
            other.check(process)
        return asked[-1] - began

    with Site(model) as site, Site(model) as other:
        other.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        found = medians(
            options.runs, ours=lambda: fan_out(site, team_of(20), 20)["spawn"], theirs=one_process_each
        )
    ours, theirs = found.values()
    yield f"starting 20: {ours:.2f} s, {ours / theirs:.3f} x {theirs:.2f} s"


def commands(model, options):
    with Site(model) as site:
        site.start_hall()
        fan_out(site, team_of(20), 20)
        found = medians(
            31,
            typer=partial(site.timed, "-c", "import typer", command="python"),
            ps=partial(site.timed, "ps"),
            help=partial(site.timed, "--help"),
        )
    yield from (
        f"{name}: {time * 1000:.0f} ms, {time / found['typer']:.2f} x" for name, time in found.items()
    )


def idle(model, options):
    async def script(asked):
        if "LEAD" not in asked.task:
            return Answer(calls=[("task_claim", {})])
        if asked.steps:
            await asyncio.sleep(PATIENCE)
        tasks = [("task_create", {"subject": "Wait", "blocked_by": blockers}) for blockers in ([], ["1"])]
        return Answer(calls=[*tasks, ("task_claim", {}), *[spawn("PART", run_in_background=True)] * 100])

    with Site(model) as site:
        model.script = script
        site.write(".raider-hall.yml", "park_after: 3600\n")  # parked agents would cost even less
        hall = site.start_hall()
        site.hall("spawn", "general-purpose", "LEAD")
        eventually(lambda: sum(agent.state == "waiting" for agent in agents(site)) == 100)
        everyone = site.processes()
        time.sleep(2)
        before = cpu_seconds(hall), cpu_seconds(*everyone)
        time.sleep(30)
        own, whole = (
            (now - then) / 30
            for now, then in zip((cpu_seconds(hall), cpu_seconds(*everyone)), before, strict=True)
        )
        site.check_agents(running=1, waiting=100)
    yield f"the Hall: {own:.2%} of a core; with all {len(everyone)} processes: {whole:.2%}"


def history(model, options):
    async def script(asked):
        is_start = "LEAD" in asked.task and not asked.steps
        return Answer(calls=[spawn("PART")] * 99) if is_start else Answer("Done.")

    def restart(site):
        return site.timed("stop") + site.timed("start", "--daemon")

    def one_agent(site):
        return site.timed("spawn", "general-purpose", "PART", "--attach")

    with Site(model) as full, ExitStack() as stack:
        model.script = script
        hall, sizes = full.start_hall(), {}
        for hundreds in range(1, 101):
            full.hall("run", "LEAD")
            if hundreds in (10, 50, 100):
                sizes[f"{100 * hundreds:,}"] = hall.memory_info().rss / 2**20
        full.check_agents(completed=10_000)
        yield "the Hall's memory: " + ", ".join(
            f"{size:.0f} MB after {count}" for count, size in sizes.items()
        )
        empty = stack.enter_context(Site(model))
        empty.start_hall()
        for name, measure in (
            ("spawn", one_agent),
            ("ps", lambda site: site.timed("ps")),
            ("restart", restart),
        ):
            # A virtual machine has slow spells, which move a median by more than the target allows.
            found = in_turns(31, empty=partial(measure, empty), full=partial(measure, full))
            without, with_history = map(min, found.values())
            yield f"{name}: {with_history:.3f} s, {with_history / without:.2f} x an empty store"


ROWS = (claude, commands, idle, history)
