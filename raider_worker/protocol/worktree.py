"""The paths and environment of an isolated agent's worktree."""

from msgspec import Struct

# In a worktree's git directory: the paths that file tools wrote, each ended by a NUL.
WRITTEN_PATHS_FILE = "raider-written"


class Worktree(Struct, frozen=True, kw_only=True):
    """All paths are absolute and real."""

    path: str
    root: str  # the workspace's counterpart in it: `path`, unless the workspace is a subfolder
    branch: str
    git_dir: str  # its own
    common_dir: str  # the repository's
    checkout: str  # the top of the user's checkout
    variables: dict[str, str | None] = {}  # that its commands need set, or with None unset
    # For its commands alone, not for the worker: they lead to programs and code that the agent can change.
    command_variables: dict[str, str] = {}
    is_clean: bool = False  # it was just checked out, and no setup or earlier work has changed it
    notes: list[str] = []  # sentences for the agent on what could not be supplied
