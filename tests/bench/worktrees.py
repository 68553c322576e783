"""An agent's worktree and its merge in a large repository, against a plain `git worktree add`."""

import asyncio
import subprocess
import time
from statistics import median

from tests.bench.large_repository import FILES, large_repository, source_path
from tests.bench.model import Answer
from tests.bench.site import Site, spawn
from tests.support.world import eventually

BRANCHES = 4


def worktrees(model, options):
    with Site(model) as now, Site(model, options.baseline) as released:
        turn, together, plain = asyncio.Lock(), asyncio.Barrier(2), []
        sites = {"now": now, "released": released}
        leads = {label: _Lead(site, turn, together, plain) for label, site in sites.items()}
        for site in sites.values():
            large_repository(site, options.worktree_files)
        model.script = lambda asked: leads["now" if "SITE_now" in asked.task else "released"].answer(asked)
        runs = [lead.launch(f"SITE_{label}", options.worktree_files) for label, lead in leads.items()]
        for lead, run in zip(leads.values(), runs, strict=True):
            lead.check(run)
    unit = median(plain)
    spread = f"{min(plain):.2f} to {max(plain):.2f}"
    yield f"`git worktree add` of {options.worktree_files:,} files: {unit:.2f} s ({spread})"
    for label, lead in leads.items():
        for what, (first, *later), target in (("worktree", lead.opening, 1.1), ("merge", lead.merging, 0.5)):
            for which, seconds in (("the first", first), ("a later", median(later))):
                yield f"{label}: {which} {what}: {seconds:.2f} s, {seconds / unit:.2f} x (target {target})"


class _Lead:
    """Starts an agent and merges its branch whenever it has the turn. Times run from request to request."""

    def __init__(self, site, turn, together, plain):
        self._site, self._turn, self._together, self._plain = site, turn, together, plain
        self._checks = site.folder / "checks"
        self._tag, self._began = "", 0
        self.opening, self.merging = [], []

    def launch(self, tag, files):
        self._tag = tag
        self._site.allow("hall_merge", "write_file")
        check = f"test -f {source_path(files - 1)} && ls src | grep -c new_ >> {self._checks}"
        return self._site.launch("hall", "run", f"LEAD {tag}", "-o", f"merge_check={check}; true")

    def check(self, run):
        site = self._site
        site.check(run)
        site.check_agents(completed=BRANCHES + 1)
        checked = {*map(int, self._checks.read_text().split())}
        assert checked >= {*range(1, BRANCHES + 1)}, "a merge was not checked"
        assert len([*site.root.glob("src/new_*")]) == BRANCHES, site.output()
        eventually(lambda: not any(site.root.glob(".raider-hall/merges/*")), "the removal of the kept files")

    async def answer(self, asked):
        if "LEAD" not in asked.task:
            if asked.steps:
                return Answer("Done.")
            self.opening.append(asked.at - self._began)
            return Answer(
                calls=[("write_file", {"path": f"src/new_{len(self.opening)}", "content": "new\n"})]
            )
        number, is_written = divmod(asked.steps, 2)
        if is_written:
            call = "hall_merge", {"id": f"part-{number}"}
        else:
            if number:
                self.merging.append(asked.at - self._began)
                # Removals go on in the background, and would slow what we are compared with.
                eventually(lambda: not any(self._site.root.glob(".raider-hall/merges/trash_*")))
                self._turn.release()
            if number in (0, BRANCHES):  # the other Hall's start or end must not fall into a turn
                await self._together.wait()
            if number == BRANCHES:
                return Answer("Done.")
            await self._turn.acquire()
            self._time_plain_worktree()
            call = spawn(f"PART {self._tag}", isolation="worktree", name=f"part-{number}")
        self._began = time.monotonic()
        return Answer(calls=[call])

    def _time_plain_worktree(self):
        site, start = self._site, time.monotonic()
        command = ["git", "worktree", "add", "-q", "--detach", site.folder / f"plain-{len(self._plain)}"]
        subprocess.run(command, cwd=site.root, env=site.env, check=True)
        self._plain.append(time.monotonic() - start)


def add_options(parser):
    parser.add_argument("--worktree-files", type=int, default=FILES, help="for the row `worktrees`")


ROWS = (worktrees,)
