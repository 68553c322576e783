"""Runs the user's git hooks on a commit that does not exist yet, under the limits of `merge_check`.

A hook runs in a scratch worktree, and sees a throwaway git folder in which the commit's files are staged.
So it can stage, stash and write objects, even in the sandbox, without touching the user's repository. The
Hall reads only the index and the message from that folder.
"""

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hall.git.command import CONCURRENT_CONFIG, Git, to_utf8
from hall.git.commits.hook_config import HookConfig
from hall.git.environment import write_config, write_excludes
from hall.git.provisioning.provision import provision
from hall.git.removal import delete
from hall.git.repository import Repository
from hall.git.user_commands import CommandError, Ending, run_script
from hall.git.worktree import ManagedWorktree, is_real_path, read_text, scratch_at, write_atomic
from hall.protocol.git_jobs import Commands
from raider_worker.protocol.errors import RaiderError

MESSAGE_HOOKS = ("prepare-commit-msg", "commit-msg")
COMMIT_HOOKS = ("pre-commit", "pre-merge-commit", *MESSAGE_HOOKS)

_RUNS = 3  # of a hook that fails because it has fixed files; one formatter's fix may give another work
_SHARED = ("hooks", "info", "shallow", "lfs", "git-crypt")


class HookError(CommandError):
    """A hook refused a commit."""

    of_message = False
    in_time = True
    advice = ""  # for the commit's author


@dataclass
class Draft:
    """The commit that the hooks are asked about. They may change its tree and its message."""

    tree: str
    parents: Sequence[str]
    branch: str  # that they see checked out
    message: str = ""
    author: dict[str, str] = field(default_factory=dict)  # as git's variables; empty for the user


def find_hooks(repository: Repository, names: Iterable[str] = COMMIT_HOOKS) -> dict[str, Path]:
    """The hooks that git would run in the user's checkout."""
    folder = repository.checkout / repository.git.plain("rev-parse", "--git-path", "hooks")
    files = {name: folder / name for name in names}
    return {name: file for name, file in files.items() if os.path.isfile(file) and os.access(file, os.X_OK)}


def run_hook(
    worktree: ManagedWorktree, commands: Commands, commit: str, name: str, *arguments: str, stdin: str = ""
) -> None:
    """Runs another hook, such as pre-push, on the files of `commit`. Raises CommandError."""
    if hooks := find_hooks(worktree.repository, [name]):
        with scratch_at(worktree.repository, commit) as scratch:
            draft = Draft(commit, [commit], worktree.branch)
            ending = HookRunner(scratch, commands, hooks).run(name, draft, *arguments, stdin=stdin)
        if ending.failure:
            raise _refusal(name, ending)


class HookRunner:
    def __init__(self, scratch: ManagedWorktree, commands: Commands, hooks: dict[str, Path]) -> None:
        """Provisions `scratch` for the commit that it has checked out."""
        self._scratch, self._commands, self._hooks = scratch, commands, hooks
        self._git_dir = scratch.git_dir / "raider-hooks"
        self._config = HookConfig(scratch, [*hooks.values()])
        self._restored: set[str] = set()
        provision(scratch, commands)
        self._provisioned = scratch.git("rev-parse", "HEAD^{tree}"), self._untracked()

    def reset_to(self, commit: str) -> bool:
        """Checks it out without the files that hooks have left. False if it must be provisioned again."""
        scratch, (tree, provided) = self._scratch, self._provisioned
        if scratch.git("rev-parse", f"{commit}^{{tree}}") != tree:  # the setup may depend on any file
            return False
        scratch.git("reset", "-q", "--hard", commit)
        for path in (untracked := self._untracked()) - provided:
            delete(scratch.path / path)
        return provided <= untracked

    def _untracked(self) -> set[str]:
        return set(self._scratch.git.entries("ls-files", "--others", "--directory"))

    def check_files(self, name: str, draft: Draft) -> None:
        """Takes the hook's fixes into the draft. Raises HookError."""
        for run in range(_RUNS if name in self._hooks else 0):
            before, ending = draft.tree, self.run(name, draft)
            if ending.in_time:
                draft.tree = self._fixed_tree(draft, has_failed=bool(ending.failure))
            if not ending.failure:
                return
            if draft.tree == before or run == _RUNS - 1:
                raise _refusal(name, ending)

    def check_message(self, draft: Draft) -> None:
        """Takes the hooks' edits into the draft. Raises HookError."""
        file = self._git_dir / "COMMIT_EDITMSG"
        for name in filter(self._hooks.__contains__, MESSAGE_HOOKS):
            source = ["merge" if draft.parents[1:] else "message"] * (name == "prepare-commit-msg")
            ending = self.run(name, draft, str(file), *source)
            edited = self._scratch.git("stripspace", stdin=read_text(file)) if is_real_path(file) else ""
            if ending.failure or not edited:
                raise _refusal(name, ending._replace(failure=ending.failure or "left the message empty"))
            draft.message = to_utf8(edited).replace("\0", " ")

    def run(self, name: str, draft: Draft, *arguments: str, stdin: str = "") -> Ending:
        scratch, hook = self._scratch, self._hooks[name]
        for path in self._restored:
            if is_real_path((scratch.path / path).parent):
                delete(scratch.path / path)
        scratch.git("read-tree", "--reset", "-u", draft.tree)
        self._restored = self._config.restore()
        self._make_git_dir(draft)
        write_atomic(source := self._git_dir / "raider-input", stdin)
        write_atomic(scratch.path / ".git", f"gitdir: {self._git_dir}\n")
        script = f"{shlex.join([str(hook), *arguments])} < {shlex.quote(str(source))}"
        readable = [scratch.repository.checkout, hook.parent]
        ending = run_script(
            script, scratch, self._commands, scratch.path, readable=readable, writable=[self._git_dir]
        )
        if problem := scratch.unsafe_reason():
            raise RaiderError(f"the {name} hook has damaged its worktree: {problem}")
        write_atomic(scratch.path / ".git", f"gitdir: {scratch.git_dir}\n")
        return ending

    @property
    def _staged(self) -> Git:
        return self._scratch.git.using({"GIT_INDEX_FILE": str(self._git_dir / "index")})

    def _make_git_dir(self, draft: Draft) -> None:
        scratch, repository, folder = self._scratch, self._scratch.repository, self._git_dir
        delete(folder)
        ref = f"refs/heads/{draft.branch}"
        refs = repository.git("for-each-ref", "--format=%(objectname) %(refname)").splitlines()
        files = {
            "HEAD": f"ref: {ref}",
            ref: draft.parents[0],
            "packed-refs": "\n".join(line for line in refs if not line.endswith(" refs/stash")),
            "objects/info/alternates": "../../../../objects",
            "COMMIT_EDITMSG": draft.message,
        }
        if draft.parents[1:]:
            files |= {"MERGE_HEAD": draft.parents[1], "MERGE_MSG": draft.message}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomic(folder / name, f"{text}\n")
        shared = (repository.common_dir / name for name in _SHARED)
        for path in (*filter(Path.exists, shared), *scratch.git_dir.glob("sharedindex.*")):
            (folder / path.name).symlink_to(path)
        write_config(folder / "config", self._settings(draft))
        shutil.copy2(scratch.git_dir / "index", folder / "index")
        # The pre-commit framework refuses to run while its config has unstaged changes.
        self._staged.update_index(self._restored.intersection(scratch.git.entries("ls-files")), "--remove")

    def _settings(self, draft: Draft) -> dict[str, str]:
        repository = self._scratch.repository
        people = {**repository.user, **draft.author}
        return {
            "include.path": str(repository.common_dir / "config"),
            "core.repositoryFormatVersion": "1",
            "extensions.objectFormat": repository.git("rev-parse", "--show-object-format"),
            "core.bare": "false",
            "core.fsmonitor": "",
            "core.excludesFile": str(write_excludes(self._scratch)),
            **CONCURRENT_CONFIG,
            **{f"user.{part}": people[f"GIT_COMMITTER_{part.upper()}"] for part in ("name", "email")},
            **{f"author.{part}": people[f"GIT_AUTHOR_{part.upper()}"] for part in ("name", "email")},
        }

    def _fixed_tree(self, draft: Draft, *, has_failed: bool) -> str:
        """Adds what the hook staged or changed in the commit's files, and after a failure any change."""
        git, options = self._scratch.git, ("--name-only", "--ignore-submodules")
        changed = set(git.entries("diff-files", *options))
        if not has_failed:
            changed &= set(git.entries("diff-tree", "-r", *options, draft.parents[0], draft.tree, "--"))
        if (self._git_dir / "index").is_file():
            changed.update(self._staged.entries("diff-index", "--cached", *options, draft.tree, "--"))
        git.update_index(sorted(changed - self._restored), "--add", "--remove", "--replace")
        return git("write-tree")


def _refusal(name: str, ending: Ending) -> HookError:
    error = HookError(ending.describe(f"the {name} hook"))
    error.of_message, error.in_time = name in MESSAGE_HOOKS, ending.in_time
    return error
