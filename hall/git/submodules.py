"""Checks out a worktree's submodules from the objects in the user's, with no network.

An agent can write a submodule's git config, so git never runs under it once the agent has been there. It
runs under the user's repository of that submodule, with an index of its own.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from hall.git.artifacts import work_files
from hall.git.command import Git
from hall.git.removal import delete
from hall.git.worktree import ManagedWorktree, is_real_path, read_text, write_atomic

GITLINK = "160000"


def update_submodules(worktree: ManagedWorktree) -> None:
    """Checks out the commit in the index, unless the agent or the setup command changed the submodule."""
    if (worktree.path / ".gitmodules").is_file():
        _update(worktree, worktree.git, "")
        worktree.save()


def is_unchanged(worktree: ManagedWorktree, submodule: str) -> bool:
    """Whether we checked it out, and it has gained nothing but caches and ignored files."""
    paths = sorted(path for path in worktree.record.checked_out if f"{path}/".startswith(f"{submodule}/"))
    for path in paths:
        git_dir = _git_dir(worktree, path)
        objects = git_dir.glob("objects/*/*")
        has_objects = any(file.is_file() and file.parent.name != "info" for file in objects)
        if has_objects or read_text(git_dir / "HEAD") != worktree.record.checked_out[path]:
            return False
        with _trusted_git(worktree, path) as git:
            new = git.entries("ls-files", "--others", "--exclude-standard")
            is_work = (any(work_files(worktree.path, f"{path}/{file}")) for file in new)
            if git.entries("ls-files", "--modified") or any(is_work):
                return False
    return bool(paths)


def ignored_in_submodules(worktree: ManagedWorktree, options: Sequence[str]) -> Iterator[str]:
    for path in worktree.record.checked_out:
        if (worktree.path / path).is_dir() and is_real_path(worktree.path / path):
            with _trusted_git(worktree, path) as git:
                yield from (f"{path}/{entry}" for entry in git.entries("ls-files", *options))


def empty_submodules(worktree: ManagedWorktree) -> list[str]:
    """Lists those that could not be checked out, including nested ones."""
    if not (worktree.path / ".gitmodules").is_file():
        return []
    paths = list(_gitlinks(worktree.git))
    for path in worktree.record.checked_out:
        with _trusted_git(worktree, path) as git:
            paths += [f"{path}/{inner}" for inner in _gitlinks(git)]
    return [path for path in paths if _is_empty(worktree.path / path)]


def _update(worktree: ManagedWorktree, git: Git, prefix: str) -> None:
    for name, commit in _gitlinks(git).items():
        if _is_empty(worktree.path / (path := prefix + name)):
            _check_out(worktree, path, commit)
        elif worktree.record.checked_out.get(path, commit) != commit and is_unchanged(worktree, path):
            _switch_commit(worktree, path, commit)


def _check_out(worktree: ManagedWorktree, path: str, commit: str) -> None:
    dest, original = worktree.path / path, worktree.repository.checkout / path
    if not (is_real_path(dest) and (original / ".git").exists()):
        return
    if not (source := Git(original)).commit_at(commit):
        return
    git_dir = _git_dir(worktree, path)
    delete(git_dir)
    git_dir.parent.mkdir(exist_ok=True)
    # A clone would copy all objects of a shallow repository, and miss those that no branch has.
    git = Git(dest)
    object_format = source("rev-parse", "--show-object-format")
    git("init", "-q", "--template=", f"--object-format={object_format}", f"--separate-git-dir={git_dir}")
    shared = source.path("--git-common-dir")
    (git_dir / "objects/info/alternates").write_bytes(os.fsencode(f"{shared}/objects\n"))
    if (shared / "shallow").exists():
        (git_dir / "shallow").write_bytes((shared / "shallow").read_bytes())
    tags = source("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    git("update-ref", "--stdin", stdin=f"{tags}\n" if tags else "")
    if url := source.query("config", "remote.origin.url"):
        git("remote", "add", "--", "origin", url)
    git("config", "submodule.active", ".")
    git("checkout", "-q", "--detach", commit)
    worktree.record.checked_out[path] = commit
    _update(worktree, git, f"{path}/")


def _switch_commit(worktree: ManagedWorktree, path: str, commit: str) -> None:
    """Ignored files stay, as with `git submodule update`."""
    with _trusted_git(worktree, path) as git:
        if not git.commit_at(commit):
            return
        git("read-tree", "--reset", "-u", commit)
        index = _git_dir(worktree, path) / "index"
        index.unlink(missing_ok=True)
        shutil.copyfile(git.variables["GIT_INDEX_FILE"], index)
        write_atomic(index.with_name("HEAD"), f"{commit}\n")
        worktree.record.checked_out[path] = commit
        _update(worktree, git, f"{path}/")


@contextmanager
def _trusted_git(worktree: ManagedWorktree, path: str) -> Iterator[Git]:
    trusted = Git(worktree.repository.checkout / path).path("--git-dir")
    with TemporaryDirectory() as temporary:
        variables = {"GIT_DIR": str(trusted), "GIT_WORK_TREE": str(worktree.path / path)}
        git = Git(worktree.path / path, {**variables, "GIT_INDEX_FILE": f"{temporary}/index"}).strict
        git("read-tree", worktree.record.checked_out[path])
        yield git


def _gitlinks(git: Git) -> dict[str, str]:
    entries = (entry.partition("\t") for entry in git.entries("ls-files", "--stage"))
    return {path: fields.split()[1] for fields, _, path in entries if fields.startswith(GITLINK)}


def _git_dir(worktree: ManagedWorktree, path: str) -> Path:
    return worktree.git_dir / "modules" / quote(os.fsencode(path), safe="")


def _is_empty(dest: Path) -> bool:
    return dest.is_dir() and not os.listdir(dest)
