"""How long 20 independent branches take to merge, in units of the check's own time."""

import shlex
import time

from tests.bench.model import Answer
from tests.bench.site import Site, spawn
from tests.support.git import git, make_repository

BRANCHES = 20


def add_options(parser):
    parser.add_argument(
        "--check-seconds", type=float, default=10, help="for the rows `merges` and `bad_merge`"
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


ROWS = (merges, bad_merge)


def _timed(model, seconds, bad=None):
    checks, took = _merge_all(model, seconds, bad)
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
