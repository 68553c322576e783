"""Gives hooks the user's version of their configuration, so that a branch cannot turn them off.

The hooks themselves run from the user's checkout, but they read these files from the folder that they run in.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from os.path import basename
from pathlib import Path

from hall.git.layout import is_state
from hall.git.removal import delete
from hall.git.worktree import ManagedWorktree, is_real_path, read_text

_CONFIG = re.compile(
    r"(?:^|/)(?:\.pre-commit-config\.ya?ml|\.?lefthook(?:-local)?\.\w+|\.overcommit\.yml|\.gitlint"
    r"|\.(?:lintstaged|commitlint|husky)rc(?:\.\w+)?|(?:lint-staged|commitlint|husky)\.config\.\w+)$"
    r"|(?:^|/)\.(?:husky|githooks|lefthook)/"
)
_PACKAGE_KEYS = ("lint-staged", "commitlint", "husky", "simple-git-hooks")
# A script that is run, and not one that is only an argument: `./check.sh`, `entry: python tools/check.py`.
_CALLED = re.compile(
    r"""(?:^|[;&|]|\b(?:entry|run):|\b(?:exec|if|then|source|sh|bash|python3?|node)\s|(?:^|\s)[.!]\s)"""
    r"""\s*["']?(?:\$\(git rev-parse --show-toplevel\)"?/|\./)?(?=([\w./-]+))""",
    re.MULTILINE,
)


class HookConfig:
    """Paths are relative to the top of both the checkout and the scratch worktree."""

    def __init__(self, scratch: ManagedWorktree, hooks: Iterable[Path]) -> None:
        self._scratch, self._checkout = scratch, scratch.repository.checkout
        self._folders = tuple({os.path.relpath(hook.parent, self._checkout) + "/" for hook in hooks} - {"./"})
        tracked = set(scratch.repository.git.entries("ls-files"))
        self._paths = set(filter(self._is_config, {*tracked, *os.listdir(self._checkout)}))
        real = (os.path.realpath(self._checkout / path) for path in self._paths)
        self._paths |= tracked.intersection([os.path.relpath(path, self._checkout) for path in real])
        # Husky's generated hooks call the files of the same name in the folder above.
        files = [*hooks, *(hook.parent.parent / hook.name for hook in hooks)]
        self._text = "\n".join(map(read_text, [*files, *(self._checkout / path for path in self._paths)]))
        # Tests are left out, since they must change together with the code.
        self._paths |= {
            path for path in tracked.intersection(_CALLED.findall(self._text)) if "test" not in path
        }

    def restore(self) -> set[str]:
        """Puts the user's versions into the scratch worktree, and returns the paths that it has changed."""
        tracked = self._scratch.git.entries("ls-files")
        changed = set(filter(self._restore_file, self._paths.union(filter(self._is_config, tracked))))
        return changed.union(
            filter(self._restore_package, (p for p in tracked if basename(p) == "package.json"))
        )

    def _is_config(self, path: str) -> bool:
        return (bool(_CONFIG.search(path)) or path.startswith(self._folders)) and not is_state(path)

    def _restore_file(self, path: str) -> bool:
        users, ours = self._checkout / path, self._scratch.path / path
        if users.is_dir() or not is_real_path(ours.parent):
            return False
        if users.is_file() and ours.is_file() and _contents(users) == _contents(ours):
            return False
        delete(ours)
        if users.is_file():
            ours.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(users, ours, follow_symlinks=False)  # a link may lead to what the sandbox hides
        return True

    def _restore_package(self, path: str) -> bool:
        """Restores the hook tools' keys, and the scripts that a hook names. The rest is the branch's work."""
        file = self._scratch.path / path
        users, ours = _read_object(self._checkout / path), _read_object(file)
        if ours is None or not is_real_path(file):
            return False
        restored = {key: value for key, value in ours.items() if key not in _PACKAGE_KEYS}
        restored |= {key: value for key, value in (users or {}).items() if key in _PACKAGE_KEYS}
        if isinstance(scripts := (users or {}).get("scripts"), dict):
            words = re.findall(r"[\w:.-]+", self._text)
            own = ours.get("scripts")
            if named := {name: script for name, script in scripts.items() if name in words}:
                restored["scripts"] = (own if isinstance(own, dict) else {}) | named
        if restored != ours:
            file.write_text(json.dumps(restored, indent=2) + "\n")
        return restored != ours


def _contents(file: Path) -> tuple[bytes, bool]:
    return file.read_bytes(), os.access(file, os.X_OK)


def _read_object(file: Path) -> dict[str, object] | None:
    with suppress(OSError, ValueError, RecursionError):
        if file.is_file() and isinstance(value := json.loads(file.read_bytes()), dict):
            return value
    return None
