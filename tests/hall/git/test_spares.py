import os
import subprocess

import pytest

from hall.git import spare
from hall.git.job_owner import JobOwner
from hall.git.provisioning.provision import provision
from hall.git.repository import Repository
from hall.git.worktree import scratch_at
from hall.protocol.git_jobs import Commands
from tests.support.git import git, write_files
from tests.support.world import eventually

SETUP = "echo >> ~/setups; mkdir -p deps/inner; cat lock > deps/inner/installed; echo built > top.log"
LITTER = """
    echo 9 > one.txt; touch -r two.txt one.txt; chmod 400 two.txt; git update-index --assume-unchanged one.txt
    mkdir -p src/.git empty; touch src/.git/HEAD new.log; mkfifo src/fifo; chmod 500 docs
    mv lib moved; ln -s moved lib; git update-ref --no-deref MERGE_HEAD HEAD
"""


@pytest.fixture
def repository(root, monkeypatch):
    monkeypatch.setattr(spare, "_LARGE_INDEX", 0)
    commit(root, dict.fromkeys(["src/same", "src/old", "docs/a", "lib/a", "gone/a", "lock"], "1\n"))
    owner = JobOwner()
    owner.mark = f"{root};"
    return Repository(root, owner)


def commit(root, files):
    write_files(root, files)
    git(root, "add", "-f", *files)
    git(root, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qam", "Change")


def contents(top):
    paths = (path for path in top.rglob("*") if path != top / ".git")
    return {
        path.relative_to(top): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths
    }


def fresh_contents(root):
    with scratch_at(Repository(root), "HEAD") as scratch:
        return contents(scratch.path)


def shell(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True)


def test_a_reused_scratch_worktree_has_only_the_commit(repository, root, jobs):
    with scratch_at(repository, "HEAD") as scratch:
        written = (scratch.path / "src/same").stat().st_ctime_ns
        shell(scratch.path, f"{LITTER}\necho 2 > gone/a")
    assert len(git(root, "worktree", "list").splitlines()) == 1
    git(root, "rm", "-rq", "gone")
    commit(root, {"src/old": "2\n", "src/new": ""})
    expected = fresh_contents(root)
    with scratch_at(repository, "HEAD") as scratch:
        assert contents(scratch.path) == expected
        assert (scratch.path / "src/same").stat().st_ctime_ns == written
        assert not scratch.git("status", "--porcelain") and not scratch.git.commit_at("MERGE_HEAD")
        spare.tidy(root)  # it leaves what is in use
        with scratch_at(repository, "HEAD") as other:
            assert other.path != scratch.path and contents(other.path) == expected
    spare.tidy(root, keep_spares=True)
    assert len(jobs.leftovers()) == 2
    spare.tidy(root)
    assert jobs.leftovers() == []


@pytest.mark.parametrize("change", ["attributes", "user", "filter", "config", "umask", "damage"])
def test_a_spare_that_git_would_write_differently_is_not_reused(repository, root, change):
    home = root.parent / "home"
    write_files(home, {"filter": "cat", ".config/git/attributes": "lock filter=own\n"})
    git(root, "config", "filter.own.smudge", "sh ~/filter")
    with scratch_at(repository, "HEAD") as scratch:
        before = contents(scratch.path)
    umask = os.umask(0o027 if change == "umask" else 0o022)
    try:
        if change == "attributes":
            commit(root, {"src/.gitattributes": "* eol=crlf\n"})
        elif change == "user":
            write_files(home, {".config/git/attributes": "* eol=crlf\n"})
        elif change == "filter":
            write_files(home, {"filter": "tr 1 2"})
        elif change == "config":
            git(root, "config", "core.autocrlf", "true")
        elif change == "damage":
            (scratch.spare.folder / "index").write_text("damaged")
        expected = fresh_contents(root)
        with scratch_at(repository, "HEAD") as scratch:
            assert contents(scratch.path) == expected
    finally:
        os.umask(umask)
    assert expected != before or change == "damage"


def test_files_that_moved_with_their_folders_are_not_reused(repository, root):
    commit(root, {"lib/a": "2\n"})
    git(root, "config", "core.checkStat", "minimal")
    with scratch_at(repository, "HEAD") as scratch:
        expected = contents(scratch.path)
        shell(scratch.path, "mv lib moved; mv docs lib; mv moved docs")
    with scratch_at(repository, "HEAD") as scratch:
        assert contents(scratch.path) == expected


def test_the_setup_runs_only_if_its_output_may_differ(repository, root):
    def runs_setup(check="true", inputs=("lock",)):
        (log := root.parent / "home/setups").unlink(missing_ok=True)
        with scratch_at(repository, "HEAD") as scratch:
            provision(scratch, Commands(setup=SETUP, setup_inputs=inputs))
            assert (scratch.path / "deps/inner/installed").read_text() == (root / "lock").read_text()
            assert (scratch.path / "top.log").read_text() == "built\n"
            assert not [*scratch.path.rglob("litter")] and not scratch.git("diff", "HEAD")
            shell(scratch.path, check)
        return log.exists()

    assert runs_setup("touch litter deps/litter; mkdir deps/inner/litter")
    commit(root, {"one.txt": "changed\n"})
    assert not runs_setup("echo 9 > deps/inner/installed")
    assert runs_setup("rm top.log")
    assert runs_setup()
    commit(root, {"lock": "2\n"})
    assert runs_setup()
    commit(root, {"deps/tracked": ""})
    assert runs_setup()
    assert not runs_setup()
    assert runs_setup(inputs=("lock", "typo")) and runs_setup(inputs=("lock", "typo"))


def test_a_hall_removes_what_a_dead_one_kept(world):
    ours, others = {"trash_0123456789abcdef", "spare_merge_0123abcd_1"}, {"trash_notes", "spare_keys"}
    files = [world.write(f".raider-hall/merges/{name}/file", "") for name in ours | others]
    world.hall("start", "--daemon")
    eventually(lambda: {*os.listdir(files[0].parent.parent)} == others)
