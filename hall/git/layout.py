"""The paths of worktrees and their records."""

from pathlib import Path

from raider_worker.system.state_paths import HALL, RECORDS, SESSIONS, real_location
from raider_worker.system.worktree_bounds import WORKTREES


def worktree_path(root: Path, name: str) -> Path:
    return root / WORKTREES / name


def scratch_folder(root: Path) -> Path:
    """Holds scratch worktrees, their spares, and the trash."""
    return root / HALL / "merges"


def records_folder(root: Path) -> Path:
    """Holds locks and worktree records, out of the agents' reach."""
    return real_location(root, RECORDS)


def is_state(path: str) -> bool:
    """Whether a path in a repository is inside a state folder, such as `.raider-hall/`."""
    return f"/{HALL}/" in f"/{path}/" or f"/{SESSIONS}/" in f"/{path}/"
