"""A round with a board, worktrees and branches that conflict. Each answer follows from its request alone."""

import re

from hall.git.fast_forward import interrupted_moves
from tests.chaos.team import STRAY, exchanges, name_in, spawns_to_repeat
from tests.support.git import git
from tests.support.model import Reply


class Builders:
    """Each task adds a file to the round's folder, and rewrites its index."""

    CHECK = "sleep 0.1; [ ! -d {name} ] || ls {name} | diff - {name}.index"

    def __init__(self, world, random, name):
        self.name = name
        self.files = ["mine", f"{name}.index"]  # every checkout writes one of them
        self.start, self.mine = git(world.root, "rev-parse", "main"), (world.root / "mine").read_text()
        count = random.randint(2, 4)
        self.blockers = {n: [b for b in range(1, n) if random.random() < 0.3] for n in range(1, count + 1)}
        self.size = 3 * count
        check = f"{STRAY} {self.CHECK.format(name=name)}"
        self.flags = ["--allow", "hall_merge", "-o", f"merge_check={check}", "-o", "max_merge_retries=50"]
        self.flags += ["-o", "max_wake_chain=1000"]

    def play(self, request):
        has_answered = not request.turn or request.parts[request.turns()[-1]][-1].kind != "call"
        tool, _, result = ("", None, "") if has_answered else exchanges(request)[-1]
        if (who := name_in(request)) != self.name:
            return self._build(int(who), tool, result, request)
        if not request.turn:
            return Reply(calls=[*map(_create, self.blockers.items()), *map(_spawn, self.blockers)])
        if calls := spawns_to_repeat(request):
            return Reply(calls=calls)
        if tool != "task_list":
            return Reply(calls=[("task_list", {})])
        if not (left := re.findall(r"#(\d+) job \[(?!completed)(\w+)", result)):
            return Reply("All is merged.")
        has_tried = any(tool == "hall_merge" for tool, _ in request.calls)
        nudges = [("send_message", {"to": f"b{n}", "message": "Go on."}) for n, _ in left if has_tried]
        return Reply(calls=[*nudges, *(("hall_merge", {"id": f"b{n}"}) for n, _ in left)])

    def edit(self, world):
        """The user keeps working after a failure."""
        self.mine += f" {self.name}"
        world.write("mine", self.mine)

    def damage(self, world):
        """Even before any recovery, each file of the user's checkout is a whole version."""
        index = world.root / f"{self.name}.index"
        begun = index.exists() or (world.root / self.name).exists()
        return (
            "" if not begun or (index.exists() and index.read_text()) else f"{index.name} is missing or empty"
        )

    def faults(self, world, requests, document, notes):
        """A sentence for each thing that was lost, done twice or left broken."""
        name, found = self.name, []
        wanted = [str(number) for number in self.blockers]
        if document.get("response") != "All is merged.":
            return [f"the lead ended {document['status']}: {document.get('error')}"]
        if [(task["id"], task["status"]) for task in document["tasks"]] != [(n, "completed") for n in wanted]:
            found.append(f"the board is {document['tasks']}")
        if len(document["agents"]) != 1 + len(wanted):
            found.append(f"other agents were started than were asked for: {document['agents']}")
        if any("MISSING" in result for request in requests for result in request.results):
            found.append("a task was begun without the code of its blockers")
        if any("commit, stash or move" in result for request in requests for result in request.results):
            found.append("the user was told to commit files that are not theirs")
        world.hall("worktrees", "prune")
        found += self.repository_faults(world.root)
        heard = "".join([r for r in requests if name_in(r) == name][-1].user)
        return found + [
            f"the lead read {note!r} {heard.count(note)} times" for note in notes if heard.count(note) != 1
        ]

    def repository_faults(self, root):
        name, wanted, found = self.name, [str(number) for number in self.blockers], []
        changed = git(root, "log", "--format=", "--name-status", "--no-renames", f"{self.start}..main")
        expected = re.compile(rf"$|[AM]\t{name}[./]|D\t{name}/bad")
        if strange := [line for line in changed.split("\n") if not expected.match(line)]:
            found.append(f"main has changes that no agent made: {strange}")
        line = git(root, "rev-list", "--first-parent", "main").split()
        tips = git(root, "reflog", "--format=%H", "main").split()
        if astray := [tip for tip in tips if tip not in line]:
            found.append(f"main was at {astray[0]}, which is no longer among its first parents")
        for number, tip in enumerate(tips):
            files = git(root, "ls-tree", "--name-only", tip, f"{name}/").replace(f"{name}/", "").split()
            if not number and files != wanted:
                found.append(f"main has {files}")
            if not files:
                break
            if not self.passes_check(root, tip, files):
                found.append(f"main was at {tip}, which fails the check")
        left = {
            "changes in the checkout": git(root, "status", "--porcelain", "--untracked-files=no")
            != " M mine",
            "a change to the user's file": (root / "mine").read_text() != self.mine,
            "worktrees": git(root, "worktree", "list").count("\n"),
            "branches": git(root, "branch").count("\n"),
            "locks": [lock for lock in (root / ".git").rglob("*.lock") if "raider-hall" not in lock.parts],
            "an unfinished update": interrupted_moves(root),
            "damage": git(root, "fsck", "--no-dangling"),
        }
        return found + [f"it left {what}: {detail}" for what, detail in left.items() if detail]

    def _build(self, number, tool, result, request):
        if not tool or "a message has come" in result:
            return Reply(calls=[("task_claim", {"id": number})])
        if tool == "task_update" or "Waiting is of no use" in result:
            return Reply("That is all.")
        if tool == "bash" and "outcome unknown" not in result:
            return Reply(calls=[("task_update", {"id": number, "status": "completed"})])
        return Reply(calls=[("bash", {"command": self.work(number, request)})])

    def work(self, number, request):
        name = self.name
        needs = "".join(f"ls {name}/{blocker} || echo MISSING; " for blocker in self.blockers[number])
        return f"{needs}mkdir -p {name}; touch {name}/{number}; ls {name} > {name}.index"

    def passes_check(self, root, tip, files):
        return git(root, "show", f"{tip}:{self.name}.index").split() == files


def _create(task):
    return "task_create", {"subject": "job", "description": "", "blocked_by": task[1]}


def _spawn(number):
    arguments = {"description": "build", "prompt": f"TASK {number}", "name": f"b{number}"}
    return "agent", {**arguments, "isolation": "worktree", "run_in_background": True}
