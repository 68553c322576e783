"""An agent's worktree and its merge in a large repository, against a plain `git worktree add`."""

import subprocess
import time
from statistics import median

from tests.bench.large_repository import FILES, large_repository, source_path
from tests.bench.model import Answer
from tests.bench.site import Site, spawn
from tests.support.world import eventually

BRANCHES = 4


def worktrees(model, options):
    for label, baseline in (("now", None), ("released", options.baseline)):
        with Site(model, baseline) as site:
            large_repository(site, options.worktree_files)
            plain, opening, merging = _measure(site, options.worktree_files)
        unit = median(plain)
        yield f"{label}: `git worktree add` of {options.worktree_files:,} files: {unit:.2f} s"
        for what, seconds, target in (
            ("a worktree", median(opening), 1.1),
            ("the first merge", merging[0], 0.5),
            ("a later merge", median(merging[1:]), 0.5),
        ):
            yield f"{label}: {what}: {seconds:.2f} s, {seconds / unit:.2f} x (target {target})"


def _measure(site, files):
    """The lead starts an agent and merges its branch, again and again. Times run from request to request."""
    plain, opening, merging, began = [], [], [], 0
    checks = site.folder / "checks"

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=site.root, env=site.env, check=True)

    def time_plain_worktree():
        start = time.monotonic()
        git("worktree", "add", "-q", "--detach", site.folder / f"plain-{len(plain)}")
        plain.append(time.monotonic() - start)

    async def script(asked):
        nonlocal began
        if "LEAD" not in asked.task:
            if asked.steps:
                return Answer("Done.")
            opening.append(asked.at - began)
            return Answer(calls=[("write_file", {"path": f"src/new_{len(opening)}", "content": "new\n"})])
        number, is_written = divmod(asked.steps, 2)
        if is_written:
            call = "hall_merge", {"id": f"part-{number}"}
        else:
            merging.extend([asked.at - began] if number else [])
            if number == BRANCHES:
                return Answer("Done.")
            _wait_for_removals(site)
            time_plain_worktree()
            call = spawn("PART", isolation="worktree", name=f"part-{number}")
        began = time.monotonic()
        return Answer(calls=[call])

    site.model.script = script
    site.allow("hall_merge", "write_file")
    check = f"test -f {source_path(files - 1)} && ls src | grep -c new_ >> {checks}"
    site.check(site.launch("hall", "run", "LEAD", "-o", f"merge_check={check}; true"))
    site.check_agents(completed=BRANCHES + 1)
    assert {*map(int, checks.read_text().split())} >= {*range(1, BRANCHES + 1)}, "a merge was not checked"
    assert len([*site.root.glob("src/new_*")]) == BRANCHES, site.output()
    eventually(lambda: not any(site.root.glob(".raider-hall/merges/*")), "the removal of the kept files")
    return plain, opening, merging


def _wait_for_removals(site):
    """They go on in the background, and would slow what we are compared with."""
    eventually(lambda: not any(site.root.glob(".raider-hall/merges/trash_*")))


def add_options(parser):
    parser.add_argument("--worktree-files", type=int, default=FILES, help="for the row `worktrees`")


ROWS = (worktrees,)
