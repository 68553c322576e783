import os
import shutil

import pytest

from hall.git.layout import worktree_path
from hall.git.provisioning import provision
from hall.protocol.git_jobs import Commands, OpenJob, branch_of, worktree_name
from raider_worker.protocol.errors import RaiderError
from tests.support.git import commit_files, git, make_repository, write_files
from tests.support.programs import not_on_macos


def test_any_agent_name_makes_a_branch(root):
    assert worktree_name("Café Tester", "a1") == "cafe-tester-a1"
    assert worktree_name("試験", "a1") == "agent-a1"
    for name in ("", "-x", "../x", "a.lock", "@{", "a b\n~^:?*[\\", "x" * 999):
        git(root, "branch", branch_of(worktree_name(name, f"a{len(name)}{ord((name or 'x')[0])}")))


def test_a_worktree_starts_from_the_parents_head_and_comes_back(jobs, root):
    git(root, "checkout", "-q", "--detach")
    commit_files(root, {"detached": ""})
    parent = jobs.open("parent")
    commit_files(parent, {"parents": ""})
    child = jobs.open("child", {"draft": "kept"}, parent="parent")
    assert child == worktree_path(root, "child")
    assert {"detached", "parents"} < set(os.listdir(child))
    assert git(root, "status", "--porcelain") == ""

    shutil.rmtree(root / ".git/worktrees/child")
    assert not jobs.do(OpenJob, "child").created
    assert git(child, "status", "--porcelain") == "?? draft"
    assert jobs.close("child", parent="parent").files == ["draft"]
    shutil.rmtree(child)
    assert (jobs.open("child") / "draft").read_text() == "kept"

    jobs.root = root.rename(root.with_name("moved"))
    assert git(jobs.open("child"), "branch", "--show-current") == "worktree-child"


def test_only_a_new_worktree_without_a_setup_is_known_to_be_clean(jobs):
    assert jobs.do(OpenJob, "plain").worktree.is_clean
    assert not jobs.do(OpenJob, "plain").worktree.is_clean
    assert not jobs.do(OpenJob, "set-up", commands=Commands(setup="touch made")).worktree.is_clean


def test_a_creation_that_was_cut_off_is_done_again(jobs, root, monkeypatch):
    def die(folder, _):
        (folder.path / "one.txt").unlink()
        raise KeyboardInterrupt

    for name in "ab":
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(provision, "_copy_included", die)
            jobs.open(name)
    assert (jobs.open("a") / "one.txt").exists()
    assert jobs.close("a").removed and jobs.close("b").removed
    assert jobs.leftovers() == []


@not_on_macos("file names that are not UTF-8")
def test_what_is_copied_or_set_up_is_never_committed(jobs, root, monkeypatch):
    odd = "odd [1] *\n\udcff "
    write_files(root, {".env": "secret", "conf/local": "", odd: "", "other": "", ".raider/sessions/s": ""})
    (root / ".worktreeinclude").write_bytes(b"\xef\xbb\xbf.env\r\nconf/\r\nodd*\r\n.raider*\r\n")
    write_files(root.parent / "home", {".config/git/ignore": "*.swp"})
    given = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Given"}
    for name, value in {**given, "GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere"}.items():
        monkeypatch.setenv(name, value)
    config = (root / ".git/config").read_text()
    setup = 'echo "$RAIDER_WORKSPACE" >> made; echo x > one.txt; mkdir deps; touch deps/{0..300}'

    jobs.open(setup=setup)
    assert jobs.close().removed
    jobs.open(setup=setup)
    folder = jobs.open(setup=setup, files={"conf/new": "", "x.swp": "", "deps/cache": ""})
    assert (folder / "made").read_text() == f"{root}\n"
    assert {".env", odd} < set(os.listdir(folder))
    assert not {"other", ".raider", ".raider-hall"} & set(os.listdir(folder))
    assert jobs.shell("git add -A; git commit -qm Mine; git log -1 --format=%an") == "Given\n"
    assert jobs.close().files == ["conf/new"]
    assert jobs.shell("cd ~; git init -q new; cd new; touch .env; git status -s") == "?? .env\n"
    assert (root / ".git/config").read_text() == config


@pytest.mark.parametrize("kind", ["subfolder", "untracked", "linked", "submodule"])
def test_workspaces_that_are_not_the_top_of_a_plain_checkout(jobs, root, kind):
    jobs.root, target = root / "app", "main"
    if kind == "subfolder":
        commit_files(root, {"app/old": ""})
    elif kind == "linked":
        git(root, "worktree", "add", "-q", "-b", target := "side", jobs.root)
    elif kind == "submodule":
        source = make_repository(root.parent / "source", {"old": ""})
        git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", source, "app")
    write_files(jobs.root, {".worktreeinclude": "/.env\n", ".env": ""})
    jobs.open(files={"new": "text"}, setup="mkdir deps; touch deps/{0..300}", target=target)
    merged = jobs.merge(check="test -f new -a -f .env", target=target)
    assert (merged.status, merged.removed) == ("merged", True)
    assert (jobs.root / "new").read_text() == "text"
    assert not (jobs.root / "deps").exists()


def test_errors_name_the_cause_and_leave_nothing(jobs, root, monkeypatch):
    def fails(words, **fields):
        with pytest.raises(RaiderError, match=words):
            jobs.open(**fields)

    fails("exited with code 3:\nno network", setup="echo no network >&2; exit 3")
    fails("must not switch branches", setup="git checkout -b other")
    assert jobs.close().removed
    assert jobs.leftovers() == []
    (ignored := root / "x.log").mkdir()
    jobs.root = ignored
    fails("ignores x.log")
    jobs.root = root.parent / "home"
    fails("not a git repository")
    git(jobs.root, "init", "-q")
    fails("has none yet")
    monkeypatch.setenv("PATH", str(root))
    fails("none on PATH")
