"""Runs the provisioning steps in order, including the setup command and `.worktreeinclude`.

Build output holds absolute paths and the user's code, so it is never shared.
"""

import hashlib
import os
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hall.git.artifacts import build_output
from hall.git.changes import populated_submodules, submodule_fingerprint
from hall.git.checkout_files import digest
from hall.git.command import folders_above, folders_of, list_paths
from hall.git.layout import is_state
from hall.git.provisioning.generated_files import supply_generated
from hall.git.provisioning.node_modules import supply_node_modules
from hall.git.provisioning.python_envs import prepare_python_for_setup, supply_python
from hall.git.provisioning.user_checkout import UserCheckout
from hall.git.submodules import empty_submodules, update_submodules
from hall.git.worktree import ManagedWorktree, is_real_path, read_text
from hall.protocol.git_jobs import Commands
from raider_worker.protocol.errors import RaiderError

INCLUDE = ".worktreeinclude"
MAX_FILES = 200  # a new folder with more, such as a virtual environment, is left out as a whole
_CARGO_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")
_CARGO_SETTING = re.compile(r"""^[^#\n]*\b(?:target|build)-dir\s*=\s*["']([^"']+)""", re.MULTILINE)
_CONFIGURED = ("CMakeCache.txt", "build.ninja")
_NODE_OUTPUT = ("dist", "lib", "build")


def provision(worktree: ManagedWorktree, commands: Commands) -> None:
    """Runs the setup command, then supplies the dependencies that it did not create."""
    if not is_real_path(worktree.root):
        subfolder = worktree.repository.subfolder
        raise RaiderError(f"the workspace's folder, {subfolder}, is a link in that commit")
    worktree.root.mkdir(parents=True, exist_ok=True)
    update_submodules(worktree)
    checkout = UserCheckout(worktree, has_setup=bool(commands.setup))
    provided = _copy_included(worktree, {*checkout.environments, *checkout.node_modules})
    _separate_cargo_output(checkout)
    if commands.setup:
        prepare_python_for_setup(checkout)
        provided += _set_up(worktree, commands, provided)
    supply_generated(checkout)
    supply_node_modules(checkout)
    supply_python(checkout)
    _exclude_build_output(checkout)
    _report_missing_builds(checkout)
    _report_empty_submodules(checkout)
    worktree.record.provided += _collapse_folders(worktree, set(provided)) if provided else []


def _set_up(worktree: ManagedWorktree, commands: Commands, included: list[str]) -> list[str]:
    """Returns the new files that git does not ignore."""
    if worktree.spare and (key := _setup_key(worktree, commands, included)):
        if not worktree.spare.setup.restore(worktree.git, key):
            _run_setup(worktree, commands)
        if not populated_submodules(worktree):  # what it did in them cannot be kept
            worktree.spare.setup.remember(worktree.git, key)
    else:
        _run_setup(worktree, commands)
    return worktree.git.entries("ls-files", "--others", "--exclude-standard")


def _setup_key(worktree: ManagedWorktree, commands: Commands, included: list[str]) -> str:
    """A digest of the setup's inputs. Empty unless the user has named them, and each glob matches."""
    git = replace(worktree.git, folder=worktree.root)
    inputs = [git.entries("ls-files", "--stage", "--", f":(glob){glob}") for glob in commands.setup_inputs]
    if not (inputs and all(inputs)):
        return ""
    copies = {path: digest(worktree.path, path) for path in included}
    around = (sorted(os.environ.items()), worktree.record.environments, commands.sandbox)
    return hashlib.sha256(ascii((commands.setup, inputs, copies, around)).encode()).hexdigest()


def _run_setup(worktree: ManagedWorktree, commands: Commands) -> None:
    from hall.git.user_commands import run_command

    head, branch = worktree.git("rev-parse", "HEAD"), worktree.git.head_ref()
    run_command("the setup command", commands.setup, worktree, commands)
    if problem := worktree.unsafe_reason():
        raise RaiderError(f"the setup command has damaged the worktree: {problem}")
    if worktree.git.head_ref() != branch:
        raise RaiderError("the setup command must not switch branches")
    # Changes to tracked files could not be told from the agent's, and would falsify a check.
    worktree.git("reset", "-q", head, "--")
    worktree.git("reset", "-q", "--hard")
    populated = populated_submodules(worktree)
    worktree.record.submodules = {path: submodule_fingerprint(worktree, path) for path in populated}


def _report_empty_submodules(checkout: UserCheckout) -> None:
    for path in empty_submodules(checkout.worktree):
        problem = f"The submodule {path} is empty, because the user's checkout lacks its commit."
        remedy = "Fetch it there, or set worktree_setup to `git submodule update --init --recursive`."
        # If the user works without it, a check may not need it either.
        is_needed = (checkout.path / path / ".git").exists() or path in checkout.changed
        checkout.add_gap(problem, remedy, [f"{path}/.git"], refuses=is_needed)


def _copy_included(worktree: ManagedWorktree, dependencies: set[str]) -> list[str]:
    """Skips `dependencies`: a plain copy of those would still point to the user's code."""
    repository = worktree.repository
    if not any((top / INCLUDE).is_file() for top in (repository.root, repository.checkout)):
        return []
    copied = []
    options = ("--others", "--ignored", f"--exclude-per-directory={INCLUDE}")
    for path in repository.git.entries("ls-files", *options):
        repository.owner.raise_if_stopped()
        source, copy = repository.checkout / path, worktree.path / path
        if path.endswith("/") or is_state(path) or os.path.lexists(copy) or not is_real_path(copy.parent):
            continue
        if not dependencies.isdisjoint(above[:-1] for above in folders_above(f"{path}/.")):
            continue
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)
        except (FileNotFoundError, FileExistsError, NotADirectoryError):
            continue  # it has just gone, or the commit has a file where its folder would be
        copied.append(path)
    return copied


def _collapse_folders(worktree: ManagedWorktree, paths: set[str]) -> list[str]:
    """Replaces a large new folder's files with the folder, since git tries each pattern on each file."""
    tracked = [*worktree.git.entries("ls-files"), f"{worktree.repository.subfolder}/."]
    old = folders_of(tracked)
    groups = defaultdict(list)
    for path in paths:
        groups[next((above for above in folders_above(path) if above not in old), path)].append(path)
    collapsed = (group if len(group) <= MAX_FILES else [top] for top, group in groups.items())
    return sorted(path for group in collapsed for path in group)


def _report_missing_builds(checkout: UserCheckout) -> None:
    """Notes the build folders that a check may expect to find."""
    missing = [
        path
        for path in checkout.ignored
        if _is_expected(checkout.path / path) and not os.path.exists(checkout.worktree.path / path)
    ]
    if missing:
        folders = list_paths(missing)
        problem = f"These generated folders of the user's checkout are not copied here: {folders}."
        remedy = "If the check needs them, make them in merge_check or worktree_setup."
        checkout.add_gap(problem, remedy, missing, refuses=False)


def _exclude_build_output(checkout: UserCheckout) -> None:
    """A build here will leave the same files as in the checkout, and `git add -A` would take them."""
    paths = [path + "/" * (checkout.path / path).is_dir() for path in checkout.unignored]
    for path in sorted(build_output(checkout.path, paths, checkout.tracked)):
        checkout.claim(path.rstrip("/"))


def _separate_cargo_output(checkout: UserCheckout) -> None:
    """Gives the worktree its own target folder. In a shared one, Cargo may run another checkout's binary."""
    if checkout.tracked_named("Cargo.toml") and _shares_cargo_output(checkout):
        subfolder = checkout.worktree.repository.subfolder
        names = (str(subfolder / name) for name in ("target", ".raider-target"))
        checkout.worktree.record.cargo_output = next(filter(checkout.claim, names), "")


def _is_expected(output: Path) -> bool:
    is_nodes = output.name in _NODE_OUTPUT and os.path.exists(output.with_name("package.json"))
    return is_nodes or output.name == "vendor" or any(os.path.exists(output / name) for name in _CONFIGURED)


def _shares_cargo_output(checkout: UserCheckout) -> bool:
    """A relative path is shared only if it comes from a config file above the worktree."""
    if given := [value for name in _CARGO_VARIABLES if (value := os.environ.get(name))]:
        return any(os.path.isabs(value) or value.startswith("..") for value in given)
    if own := _cargo_output_in(checkout.worktree.root / ".cargo"):
        return os.path.isabs(own) or own.startswith("..")
    home = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"))
    return any(map(_cargo_output_in, [home, *(above / ".cargo" for above in checkout.worktree.root.parents)]))


def _cargo_output_in(home: Path) -> str:
    with suppress(OSError):
        if found := _CARGO_SETTING.search(read_text(home / "config.toml") or read_text(home / "config")):
            return found[1]
    return ""
