"""How long 20 independent branches take to merge, in units of the check's own time."""

import asyncio
import shlex
import time

from tests.bench.model import Answer
from tests.bench.site import Site, spawn
from tests.support.git import git, make_repository

BRANCHES = 20


def add_options(parser):
    parser.add_argument(
        "--check-seconds", type=float, default=10, help="for `merges`, `bad_merge` and `deliveries`"
    )
    parser.add_argument(
        "--bad", type=int, default=4, metavar="N", help="the bad branch's place, from 1 to 20"
    )


def merges(model, options):
    yield f"{_timed(model, options.check_seconds)}; target: 4"
    checks, _ = _merge_all(model, 0, commit=options.baseline)
    yield f"the released commit: {checks} checks in a row"


def bad_merge(model, options):
    """The default place is one of those that take the most checks."""
    yield f"branch {options.bad} is bad: {_timed(model, options.check_seconds, options.bad)}; target: 8"


def deliveries(model, options):
    """A backlog with `--deliver merge`, in which each mission is a tree of its own."""
    seconds = options.check_seconds
    checks, took = _deliver_all(model, seconds)
    yield f"{BRANCHES} missions: {_in_checks(checks, took, seconds)}; target: 4"
    checks, _ = _deliver_all(model, 0, "-o", "max_merge_batch=1")  # the released commit has no backlogs
    yield f"without batches: {checks} checks in a row"


ROWS = (merges, bad_merge, deliveries)


def _deliver_all(model, seconds, *flags):
    """Returns the number of checks, and the time from the missions' answers until all have ended."""
    files, times, all_written = [f"part{n}" for n in range(BRANCHES)], [], asyncio.Event()

    async def script(asked):
        if not asked.steps:
            path = asked.task.rpartition("WRITE ")[2].split()[0]
            return Answer(calls=[("write_file", {"path": path, "content": path})])
        times.append(time.monotonic())
        if len(times) == BRANCHES:
            all_written.set()
        await all_written.wait()
        return Answer("Done.")

    with Site(model) as site:
        model.script, log = script, site.folder / "checked"
        make_repository(site.root, {"start": ""})
        site.write("../todo.md", "".join(f"- WRITE {file} now\n" for file in files))
        check = f"sleep {seconds}; git rev-parse HEAD >> {shlex.quote(str(log))}"
        flags += ("--deliver", "merge", "--allow", "Edit", "-o", f"merge_check={check}")
        site.start_hall()
        site.check(site.launch("hall", "spawn", "general-purpose", "--file", "../todo.md", *flags))
        site.check(site.launch("hall", "wait", "--all"))
        took = time.monotonic() - times[-1]
        site.check_agents(completed=BRANCHES)
        assert {*files} <= {*git(site.root, "ls-tree", "--name-only", "main").split()}
        checked = log.read_text().split()
        assert {*git(site.root, "reflog", "--format=%H", "main").split()[:-1]} <= {*checked}
    return len(checked), took


def _timed(model, seconds, bad=None):
    return _in_checks(*_merge_all(model, seconds, bad), seconds)


def _in_checks(checks, took, seconds):
    rest = took - checks * seconds
    return f"{checks} check(s) of {seconds:g} s and {rest:.1f} s besides, {took / seconds:.1f} checks' time"


def _merge_all(model, seconds, bad=None, commit=None):
    """Returns the number of checks, and the time from the lead's calls until it has all the results."""
    files = {f"b{n}": "bad" if n == bad else f"part{n}" for n in range(1, BRANCHES + 1)}
    times, results = [], []

    async def script(asked):
        if "LEAD" not in asked.task:
            write = "write_file", {"path": asked.task.rpartition("WRITE ")[2].split()[0], "content": "x"}
            return Answer("Done.") if asked.steps else Answer(calls=[write])
        if not asked.steps:
            return Answer(calls=[spawn(f"WRITE {files[n]} now", name=n, isolation="worktree") for n in files])
        times.append(time.monotonic())
        results.append(asked.last)
        return (
            Answer(calls=[("hall_merge", {"id": n}) for n in files]) if asked.steps == 1 else Answer("Done.")
        )

    with Site(model, commit) as site:
        model.script, log = script, site.folder / "checked"
        make_repository(site.root, {"start": ""})
        # The check on the target, before any merge, is neither slow nor counted.
        note = f"git rev-parse HEAD^{{tree}} >> {shlex.quote(str(log))}"
        check = f'test "$(ls)" = start || {{ sleep {seconds}; {note}; test ! -e bad; }}'
        flags = ["--allow", "hall_merge", "--allow", "Edit", "-o", f"merge_check={check}"]
        site.launch("hall", "run", "LEAD", *flags, "-o", "max_merge_retries=0").wait()
        assert len(times) > 1, site.output()
        landed = {*git(site.root, "ls-tree", "--name-only", "main").split()}
        assert landed == {"start", *files.values()} - {"bad"}, results[1]
        assert results[1].count("is not merged") == results[1].count(f"b{bad} is not merged") == bool(bad)
        checked = log.read_text().split()
        assert {*git(site.root, "reflog", "--format=%T", "main").split()[:-1]} <= {*checked}
    return len(checked), times[1] - times[0]
