"""The files that configure agents or git. Writing one always needs approval."""

import glob
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from briefing.locations import MANAGED, claude_home, claude_state_file
from briefing.plugins import enabled_plugins
from raider_worker.permissions.paths import Location, PathContext, is_within, locate, may_be_within
from raider_worker.system.portability import folded
from raider_worker.system.worktree_bounds import workspace_of

# In the workspace's root and in the folders above it.
PROTECTED: tuple[str, ...] = (
    *(".git", ".raider", ".raider.yml", ".raider.md", ".raider-hall", ".raider-hall.yml"),
    *(".claude", ".agents", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"),
)
_AT_ANY_DEPTH = {".git", ".claude", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"}
# Where links are looked for inside a protected folder, as in `.claude/skills/review -> ../../skills/review`.
LINKS = (
    *("*", "agents/*", "commands/*", "hooks/*", "packs/*", "plugins/*", "skills/*"),
    *("workflows/*", "packs/*/workflows", "packs/*/workflows/*"),
)
_ENVIRONMENT = re.compile(r"/(?:\.?venv/(?:bin|lib|pyvenv\.cfg)|node_modules/\.bin)(?:/|$)")
# In any folder, since core.hooksPath may name one in the working tree.
_GIT_HOOK = re.compile(
    r"/(?:pre-(?:commit|merge-commit|push|rebase|auto-gc)|(?:prepare-)?commit-msg|reference-transaction"
    r"|post-(?:commit|checkout|merge|rewrite|index-change))$"
)
# Editors, shells, package managers and outside agents run what these say. Claude Code protects most of them.
_TOOL_CONFIG = re.compile(
    r"/(?:\.(?:config/git|vscode|idea|husky|cargo|devcontainer(?:\.json)?|yarn|mvn|gitconfig|gitmodules|profile"
    r"|bashrc|bash_(?:profile|login|aliases|logout)|zshrc|zprofile|zshenv|zlogin|zlogout|envrc|ripgreprc"
    r"|npmrc|yarnrc(?:\.yml)?|pnp\.cjs|pnp\.loader\.mjs|pnpmfile\.cjs|bazel(?:rc|version|iskrc)|claude\.json"
    r"|pre-commit-config\.yaml)|\.?bunfig\.toml|\.?lefthook\.ya?ml|(?:gradle|maven)-wrapper\.properties"
    r"|pyrightconfig\.json|\.codex|\.gemini|\.opencode|opencode\.jsonc?)(?:/|$)"
)


def has_protected_name(steps: Iterable[str]) -> bool:
    return not {*map(folded, PROTECTED)}.isdisjoint(map(folded, steps))


def user_places(home: Path) -> list[Path]:
    """The user's and the administrator's settings."""
    return [home / ".raider", home / ".claude", claude_home(home), claude_state_file(home), MANAGED]


def project_places(root: Path, home: Path) -> list[Path]:
    """What configures agents in `root` from outside it. A plugin may be installed anywhere."""
    above = [folder / name for folder in root.parents for name in PROTECTED]
    return [*above, *(plugin.root for plugin in enabled_plugins(root, home, []))]


class ProtectedFiles:
    def __init__(self, context: PathContext) -> None:
        self._context = context
        self._roots = {*context.root, *context.directories}

    def covers(self, location: Location) -> bool:
        names = {*map(folded, _AT_ANY_DEPTH)}
        return any(
            any(names & {*path[len(root) :].split("/")} for root in self._roots_of(path))
            or any(may_be_within(path, place) for place in self._places)
            for path in map(folded, location)
        )

    def is_program_location(self, location: Location) -> bool:
        """Whether programs are run from there, so that a new file could pose as an allowed one."""
        root = folded(self._context.root.real)
        return any(
            _ENVIRONMENT.search(path.removeprefix(root))
            or _TOOL_CONFIG.search(path.removeprefix(root))
            or _GIT_HOOK.search(path)
            or any(may_be_within(path, folder) for folder in self._program_folders)
            for path in map(folded, location)
        )

    def exists_below(self, location: Location) -> bool:
        return any(may_be_within(place, location.real) and os.path.lexists(place) for place in self._places)

    def _roots_of(self, path: str) -> list[str]:
        """The nearest only, since the workspace may itself lie in a `.claude` of a further directory."""
        roots = map(folded, {*self._roots, self._context.checkout()})
        return sorted((root for root in roots if is_within(path, root)), key=len)[-1:]

    @cached_property
    def _program_folders(self) -> list[str]:
        root, worktree = self._context.root.real, self._context.worktree
        folders = [locate(root, f"{name}/bin").real for name in (".venv", "venv")]  # they may be links
        if active := os.environ.get("VIRTUAL_ENV"):
            folders += [locate(active, name).real for name in ("bin", "lib")]
        if worktree:
            on_path = worktree.command_variables.get("PATH", "").split(os.pathsep)
            folders += [folder for folder in on_path if is_within(folder, worktree.path)]
        return folders

    @cached_property
    def _places(self) -> set[str]:
        context = self._context
        at_home = {str(place) for home in context.home for place in user_places(Path(home))}
        places = {os.path.join(root, name) for root in self._roots for name in PROTECTED} | at_home
        workspace = workspace_of(context.worktree) if context.worktree else context.root.real
        places |= {str(place) for place in project_places(Path(workspace), Path(context.home.written))}
        if context.worktree:
            above = (up for up in Path(context.root.real).parents if up.is_relative_to(context.worktree.path))
            places |= {str(folder / name) for folder in above for name in PROTECTED}
        folders = map(glob.escape, filter(os.path.isdir, places))
        inside = [at for top in folders for link in LINKS for at in glob.glob(f"{top}/{link}")]
        places |= {
            os.path.realpath(path)
            for path in [*filter(os.path.lexists, places), *filter(os.path.islink, inside)]
        }
        # The root may be a worktree in another folder's state.
        return {place for place in places if not is_within(self._context.root.real, place)} | at_home
