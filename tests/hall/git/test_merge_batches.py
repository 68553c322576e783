"""Several branches in one merge job."""

import shlex
import shutil

import pytest
from msgspec.structs import replace

from hall.protocol.git_jobs import Commands, MergeJob, MergeResult, RevertJob
from tests.hall.git.test_runner import run
from tests.support.git import commit_files, git, write_files

CHECK = "git rev-parse HEAD >> ~/checked; echo has *; test ! -e bad"


def behind(names):
    return [MergeJob(name=name, target="main", send_back=True, message=f"Add {name}") for name in names]


def merge(jobs, names, check=CHECK, protect=(), timeout=1800, **fields):
    commands = Commands(check=check, protect=protect, timeout=timeout)
    first = jobs.do(MergeJob, names[0], commands=commands, behind=behind(names[1:]), **fields)
    return [first, *first.behind]


def checked(root):
    return (root.parent / "home/checked").read_text().split()


def statuses(results):
    return [result.status for result in results]


def test_one_check_lands_a_batch_and_each_branch_can_be_undone_alone(jobs, root):
    for name in "abc":
        jobs.open(name, {name: ""})
    start, results = git(root, "rev-parse", "main"), merge(jobs, "abc", message="Add a")
    tips = git(root, "reflog", "--format=%H", "main").split()
    assert tips == [*checked(root), start]
    assert {(each.status, each.head, each.checked_with, each.removed) for each in results} == {
        ("merged", tips[0], 2, True)
    }
    assert [[commit.subject for commit in each.commits] for each in results] == [[f"Add {n}"] for n in "abc"]
    assert git(root, "log", "--first-parent", "-3", "--format=%s") == "Merge: Add c\nMerge: Add b\nAdd a"
    assert git(root, "status", "--porcelain") == git(root, "branch", "--list", "worktree-*") == ""

    landed = [(each.before, each.after) for each in results]
    assert [(each.before, each.after) for each in merge(jobs, "abc")] == landed  # as after a crash
    undone = jobs.do(RevertJob, "undo", tip=tips[0], landed=landed[1:2]).commit
    assert git(root, "diff", "--name-status", "main", undone) == "D\tb"


def test_a_failed_batch_blames_nobody_and_its_output_serves_the_last_suspect(jobs, root):
    jobs.open("a", {"a": ""})
    folder = jobs.open("b", {"bad": ""})
    start, (failure, other) = git(root, "rev-parse", "main"), merge(jobs, "ab")
    assert {(each.status, each.suspected, each.head) for each in (failure, other)} == {
        ("postponed", True, start)
    }
    assert statuses(merge(jobs, "a", suspected_of=other)) == ["merged"]
    (blamed,) = merge(jobs, "b", suspected_of=other, send_back=True)
    assert (blamed.status, len(checked(root))) == ("check_failed", 2)
    assert "has a bad one.txt" in blamed.detail and (folder / "a").exists() and blamed.sent_back_as
    commit_files(root, {"later": ""})
    assert "has a bad later" in merge(jobs, "b", suspected_of=other)[0].detail


def test_deliveries_land_in_a_straight_line_after_their_batch_has_failed(jobs, root):
    def deliver(names, **fields):
        others = [replace(job, tidy=True) for job in behind(names[1:])]
        fields |= {"commands": Commands(check=CHECK), "message": f"Add {names[0]}"}
        first = jobs.do(MergeJob, names[0], tidy=True, behind=others, **fields)
        return [first, *first.behind]

    for name, file in {"a": "a", "b": "b", "c": "bad"}.items():
        jobs.open(name, {file: name})
    start, failure = git(root, "rev-parse", "main"), deliver("abc")[0]
    landed = [(each.before, each.after) for each in deliver("ab", suspected_of=failure)]
    middle, end = git(root, "rev-parse", "main^", "main").split()
    assert landed == [(start, middle), (middle, end)]
    assert git(root, "log", "--format=%s", f"{start}..main") == "Add b\nAdd a"
    assert [(each.before, each.after) for each in deliver("ba")] == landed[::-1]  # as after a crash
    assert statuses(deliver("c", suspected_of=failure)) == ["check_failed"] and checked(root)[1:] == [end]


def test_a_batch_that_times_out_blames_only_the_branch_that_hangs(jobs, root):
    jobs.open("a", {"a": ""})
    jobs.open("b", {"hangs": ""})
    start, check = git(root, "rev-parse", "main"), "test ! -e hangs || sleep 600"
    results = merge(jobs, "ab", check, timeout=0.1)
    assert {(each.status, each.suspected, each.head) for each in results} == {("postponed", True, start)}
    assert statuses(merge(jobs, "a", check, suspected_of=results[0])) == ["merged"]
    (blamed,) = merge(jobs, "b", check, suspected_of=results[0])
    assert blamed.status == "check_failed" and "did not finish within 0.1 s" in blamed.detail
    assert (root / "a").exists() and not (root / "hangs").exists()


def test_a_branch_is_judged_against_the_target_and_not_against_those_ahead(jobs, root):
    files = {"t": {"two.txt": "t"}, "a": {"one.txt": "a"}, "b": {"one.txt": "b"}, "g": {".mcp.json": "{}"}}
    for name, content in (files | {"c": {"c": ""}, "f": {"frozen": ""}}).items():
        jobs.open(name, content)
    commit_files(root, {"two.txt": "the user's"})
    results = merge(jobs, "tabgcf", f"{CHECK} && test ! -e frozen", protect=("frozen",))
    assert statuses(results) == ["conflict", "merged", "postponed", "postponed", "merged", "postponed"]
    assert not any(each.suspected for each in results) and checked(root) == [git(root, "rev-parse", "main")]
    conflict, guarded, frozen = merge(jobs, "bgf", protect=("frozen",))
    assert (conflict.files, guarded.guarded, frozen.frozen) == (["one.txt"], ".mcp.json", True)


def test_an_approval_covers_only_its_own_branch(jobs, root):
    jobs.open("a", {".mcp.json": "{}"})
    jobs.open("b", {"CLAUDE.md": ""})
    assert statuses(merge(jobs, "ab", may_change_guarded=True)) == ["merged", "postponed"]


def test_hooks_run_for_each_branch_and_a_moved_target_is_checked_again(jobs, root):
    for name in "abc":
        jobs.open(name, {name: ""})
    hook = "#!/bin/sh\ntest ! -e left && touch left && test ! -e c\n"
    write_files(root, {".git/hooks/pre-commit": hook})
    (root / ".git/hooks/pre-commit").chmod(0o755)
    move = 'test -e ~/checked || git -C "$RAIDER_WORKSPACE" commit -n --allow-empty -m Mine'
    results = merge(jobs, "abc", f"{move}; {CHECK} && test ! -e left && echo rewritten > a")
    assert statuses(results) == ["merged", "merged", "postponed"]
    assert checked(root)[1:] == [git(root, "rev-parse", "main")] and (root / "a").read_text() == ""


@pytest.mark.anyio
async def test_a_job_killed_once_the_target_has_moved_reports_each_branch(jobs, root, monkeypatch):
    for name, file in {"a": "one.txt", "b": "one.txt", "c": "c"}.items():
        jobs.open(name, {file: name})
    real = shlex.quote(shutil.which("git"))
    steps = f'{real} "$@"; kill -9 $PPID'
    script = f'#!/bin/sh\ncase "$*" in *update-ref*--stdin) {steps};; *) exec {real} "$@";; esac\n'
    write_files(root.parent, {"bin/git": script})
    (root.parent / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root.parent}/bin", prepend=":")
    first = await run(root, MergeJob(name="a", target="main", behind=behind("bc")), MergeResult)
    assert statuses([first, *first.behind]) == ["merged", "postponed", "merged"]
    assert [first.after, first.behind[1].after] == git(root, "rev-parse", "main^", "main").split()
