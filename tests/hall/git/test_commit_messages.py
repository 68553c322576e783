"""What the Hall's commits look like in `git log`."""

import pytest

from hall.git.commit_messages import commit_message
from hall.git.repository import Repository
from hall.git.worktree import ManagedWorktree
from tests.support.git import commit_files, git, write_files
from tests.support.programs import not_on_macos


def subjects(root, *options):
    return git(root, "log", "--format=%s", *options).split("\n")


@pytest.mark.parametrize("way", ["sent back", "claim", "by itself", "in use", "not checked out"])
def test_the_target_stays_the_first_parent(jobs, root, way):
    folder = jobs.open(files={"export.py": ""})
    jobs.close(message="Add CSV export")
    users = commit_files(root, {"users": ""}, "The user's work")
    if way == "by itself":
        jobs.shell("git merge -q main")
    elif way == "sent back":
        assert jobs.merge(check="false", send_back=True).status == "check_failed"
    else:
        jobs.update()
    commit_files(folder, {"export.py": "fixed"}, "Quote commas")
    if way == "not checked out":
        git(root, "switch", "-q", "--detach")
    merged = jobs.merge(
        check="git rev-parse HEAD > ~/checked", message="Add CSV export", in_use=way == "in use"
    )
    git(root, "switch", "-q", "main")
    assert merged.head == git(root, "rev-parse", "main") == (root.parent / "home/checked").read_text().strip()
    assert subjects(root, "--first-parent") == ["Merge: Add CSV export", "The user's work", "Start"]
    git(root, "revert", "--no-edit", "-m", "1", "HEAD")
    assert git(root, "diff", users) == ""


def test_a_log_with_a_conflict_says_what_each_commit_changed(jobs, root):
    folder = jobs.open(files={"one.txt": "mine\n"})
    commit_files(root, {"one.txt": "theirs\n"}, "Count in words")
    commit_files(root, {"later": ""}, "Add a changelog")
    message = "Implement task 2\n\nWhat the agent left."
    assert jobs.merge(message=message, send_back=True).status == "conflict"
    write_files(folder, {"one.txt": "both\n"})
    assert jobs.merge(message=message).status == "merged"
    assert subjects(root, "-1") == ["Merge: Update one.txt"]
    assert subjects(root, "--first-parent", "main^2") == [
        "Merge main: Count in words (and 1 more commit)",
        "Update one.txt",
        "Start",
    ]
    assert "worktree-a" in git(root, "log", "-1", "--format=%b")


@not_on_macos("file names that are not UTF-8")
def test_the_subject_of_what_an_agent_left(jobs, root):
    folder, worktree = jobs.open(), ManagedWorktree(Repository(root), "a")
    deep = "src/package/with/a/rather/long/name"

    def subject(title, command):
        jobs.shell(f"git reset -q --hard; {command}; git add -A")
        return commit_message(worktree, f"{title}\n\nBody").split("\n")[0]

    assert subject("Add CSV export", "touch csv.py; echo >> one.txt") == (
        "Add CSV export (add csv.py; update one.txt)"
    )
    assert subject("Fix the pager. Test with pytest.", "rm one.txt") == "Fix the pager (remove one.txt)"
    assert subject("Work on task #3", "mv one.txt 1.txt") == "Rename one.txt to 1.txt"
    assert subject("Please " * 20, "rm one.txt two.txt") == "Remove one.txt, two.txt"
    assert subject("", f"mkdir -p {deep}; touch {deep}/{{a,b}}.py") == "Add a.py, b.py"
    assert (
        subject("", "mkdir docs; touch docs/{1..99}.md; rm one.txt") == "Add 99 files in docs; remove one.txt"
    )
    assert subject("", r"touch $'a\nb\e[1m\xff'") == r"Add a b [1m\xff"
    assert subject("", f"touch {'x' * 200}") == f"Add {'x' * 65}..."
    commit_files(folder, {}, "Add CSV export")
    assert subject("Add CSV export", "touch notes.md") == "Add notes.md"


def test_a_second_change_to_a_file_gets_a_subject_of_its_own(jobs, root):
    folder = jobs.open()
    commit_files(folder, {"one.txt": "first\n"}, "Update one.txt")
    write_files(folder, {"one.txt": "second\nthird\n"})
    jobs.close(message="Implement task 2")
    assert jobs.merge().status == "merged"
    assert "Update one.txt (+2 -1 lines)" in subjects(root)
