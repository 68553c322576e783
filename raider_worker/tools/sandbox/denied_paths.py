"""Finds the existing files that the sandbox's settings and the deny rules keep from commands."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from briefing.locations import claude_home, claude_state_file
from raider_worker.permissions.paths import PathContext, PathPattern, is_within, unescape

MAX_DENIED = 500  # each is a mount, and bwrap's arguments and our descriptors are limited

# In the home folder.
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".netrc", ".vault-token"),
    *(
        ".aws",
        ".azure",
        ".config/gcloud",
        ".kube",
        ".docker/config.json",
        ".terraform.d/credentials.tfrc.json",
    ),
    *(".git-credentials", ".config/git/credentials", ".config/hub"),
    *(
        ".npmrc",
        ".yarnrc.yml",
        ".pypirc",
        ".cargo/credentials",
        ".cargo/credentials.toml",
        ".gem/credentials",
    ),
    *(".pause", ".pgpass", ".my.cnf", ".config/rclone", ".config/sops", ".config/op"),
    *(".cache/huggingface/token", ".codex/auth.json", ".gemini/oauth_creds.json", ".raider/mcp-logins"),
    *(".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history"),
)
_IN_CLAUDE_HOME = (
    *(".credentials.json", "settings.json", "settings.local.json", "ide", "backups"),
    *("projects", "history.jsonl", "file-history", "paste-cache", "shell-snapshots", "session-env", "debug"),
)
_BACKUP = re.compile(r"~|\.(?!lock|tmp)")  # those two may be gone before bwrap mounts over them
_NEVER_SEARCHED = (".git", ".raider-hall")


def credentials(home: Path) -> list[Path]:
    """Includes the links among the SSH keys, which dotfile managers make one by one."""
    folders = dict.fromkeys([home / ".claude", claude_home(home)])
    named = [home / name for name in (*_CREDENTIALS, ".claude.json", ".raider/config.yml")]
    named += [claude_state_file(home), *(folder / name for folder in folders for name in _IN_CLAUDE_HOME)]
    named += forge_logins(home, os.environ)
    links = (home / ".ssh" / name for name in glob("*", root_dir=home / ".ssh"))
    return [*filter(os.path.islink, links), *_with_backups(named)]


def forge_logins(home: Path, variables: Mapping[str, str]) -> list[Path]:
    """The folders in which gh, glab and tea keep their tokens."""
    parents = (home / ".config", home / "Library/Application Support", variables.get("XDG_CONFIG_HOME"))
    folders = [Path(parent, name) for parent in parents if parent for name in ("gh", "glab-cli", "tea")]
    folders += [Path(variables.get(name, "")) for name in ("GH_CONFIG_DIR", "GLAB_CONFIG_DIR")]
    return [folder for folder in dict.fromkeys(folders) if folder.is_absolute()]


def _with_backups(paths: Iterable[Path]) -> Iterator[Path]:
    """Each path, and the copies beside it, such as `.netrc~` and `.claude.json.backup`."""
    entries = cache(_entries)
    for path in paths:
        yield path
        for name in entries(str(path.parent))[0]:
            if name.startswith(path.name) and _BACKUP.match(name, len(path.name)):
                yield path.with_name(name)


def expand(patterns: Iterable[str]) -> list[Path]:
    """The paths that `allow_read` or `allow_write` names. Unlike a denial, it never searches."""
    found = ([unescape(text)] if os.path.lexists(unescape(text)) else glob(text) for text in patterns)
    return [Path(path) for paths in found for path in paths]


class PathFinder:
    """Lists each folder once for all patterns. `**` searches only the repository and further directories."""

    def __init__(self, context: PathContext) -> None:
        self._context = context
        self._entries = cache(_entries)
        checkout = context.checkout()
        self._searched = [context.root.real, *context.directories]
        self._searched += [checkout] * (not is_within(context.home.real, checkout))
        self._searched += [context.worktree.path] if context.worktree else []

    def find(self, patterns: Iterable[str]) -> list[Path]:
        """A matching folder stands for all that is in it."""
        compiled = (
            PathPattern(text, self._context, restricts=True) for text in dict.fromkeys(patterns) if text
        )
        return [Path(path) for path in dict.fromkeys(path for one in compiled for path in self._matches(one))]

    def _matches(self, pattern: PathPattern) -> Iterator[str]:
        steps = list(pattern.steps)
        while steps and steps[-1] is None:
            steps.pop()
        tops = pattern.tops(self._context.worktree.path if self._context.worktree else "")
        pending = [(top, 0) for top in tops if os.path.lexists(top)]
        seen = set(pending)
        while pending:
            path, at = pending.pop()
            if at == len(steps):
                yield path
                continue
            names, folders = self._entries(path)
            if matches := steps[at]:
                following = [(os.path.join(path, name), at + 1) for name in filter(matches, names)]
            else:
                following = [
                    (path, at + 1),
                    *((folder, at) for folder in folders if self._is_searched(folder)),
                ]
            pending += [state for state in following if state not in seen]
            seen.update(following)

    def _is_searched(self, folder: str) -> bool:
        return any(is_within(folder, top) or is_within(top, folder) for top in self._searched)


def _entries(folder: str) -> tuple[list[str], list[str]]:
    """All names, and the paths of the subfolders to search."""
    with suppress(OSError), os.scandir(folder) as listing:
        entries = list(listing)
        folders = [
            one.path
            for one in entries
            if one.is_dir(follow_symlinks=False) and one.name not in _NEVER_SEARCHED
        ]
        return [entry.name for entry in entries], folders
    return [], []
