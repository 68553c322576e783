"""Finds the user's Python environments, and gives a worktree a layer on each."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from hall.git.provisioning.python_layer import Environment, add_layer, installs_checkout
from hall.git.provisioning.user_checkout import UserCheckout
from hall.git.removal import delete
from hall.git.worktree import read_text

_OUTSIDE = ".raider-env"  # where the layer goes if the environment is outside the checkout
_USUAL = (".venv", "venv", "env")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock")
_QUERY = """\
import json, os, site, sys
user = [site.getusersitepackages()], [os.path.join(site.getuserbase(), "bin")]
print(json.dumps([sys.executable, sys.version.split()[0], user[0] + site.getsitepackages(), user[1]]))
"""


def prepare_python_for_setup(checkout: UserCheckout) -> None:
    """Makes a layer for the setup command's installs. It avoids `.venv`, which the command may create."""
    if environments := _find(checkout):
        _add(checkout, next(iter(environments.values())), _OUTSIDE)


def supply_python(checkout: UserCheckout) -> None:
    record, top = checkout.worktree.record, checkout.worktree.path
    made_by_setup = [path for path in _usual_paths(checkout) if _venv(top / path)]
    for path, environment in _find(checkout).items():
        copy = _venv(top / path)
        if copy and checkout.has_setup and installs_checkout(checkout, copy) and path not in checkout.tracked:
            delete(top / path)  # the setup command has copied or linked the user's
        if (layer := record.environments.get(str(environment.prefix))) and (top / layer).exists():
            if dest := checkout.claim(path):
                dest.symlink_to(os.path.relpath(top / layer, dest.parent))
                record.provided.append(path)
        else:
            _add(checkout, environment, path)
    record.python = next((path for path in made_by_setup if not (top / path).is_symlink()), record.python)
    if record.environments and os.pathsep in str(top):
        problem = f"PATH cannot name this Python environment, because its path holds `{os.pathsep}`."
        checkout.add_gap(problem, "Rename that folder.", [])
    if record.environments:
        sites = [site for layer in record.environments.values() for site in _sites(top / layer)]
        installed = [str(site.relative_to(top)) for site in sites]
        checkout.compare_dependencies(_LOCKS, [*_PROJECT_FILES, "requirements*.txt"], installed, "uv sync")


def _add(checkout: UserCheckout, environment: Environment, path: str) -> None:
    record = checkout.worktree.record
    if dest := checkout.claim(path):
        add_layer(checkout, environment, dest)
        record.environments[str(environment.prefix)] = path
        record.python = record.python or path


def _find(checkout: UserCheckout) -> dict[str, Environment]:
    """Maps worktree paths to environments. The first is the one that a plain `python` should run."""
    projects = {path.parent for path in checkout.tracked_named(*_PROJECT_FILES)}
    found = {path: venv for path in checkout.environments if (venv := _venv(checkout.path / path))}
    for project in projects:
        path = str(project / ".venv")
        if path not in found and (venv := _poetry_or_pipenv_env(checkout.path / project)):
            found[path] = venv
    active = _active(checkout) if projects or found or os.environ.get("VIRTUAL_ENV") else None
    first = [path for path in _usual_paths(checkout) if path in found]
    if active:
        path = next((path for path, one in found.items() if one.prefix == active.prefix), _OUTSIDE)
        is_meant = path != _OUTSIDE or installs_checkout(checkout, active)
        if is_meant or not first:
            found[path], first = active, [path]
    return {path: found[path] for path in (*first, *sorted(found))}


def _usual_paths(checkout: UserCheckout) -> list[str]:
    subfolder = checkout.worktree.repository.subfolder
    return [str(above / name) for above in (subfolder, *subfolder.parents) for name in _USUAL]


def _venv(prefix: Path) -> Environment | None:
    """Runs nothing from the environment, since its programs are untrusted."""
    prefix = Path(os.path.realpath(prefix))
    if (config := read_text(prefix / "pyvenv.cfg")) and (sites := _sites(prefix)):
        return Environment(prefix, prefix / "bin/python", config, sites, [prefix / "bin"])
    return None


def _sites(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("lib/*/site-packages"))


def _active(checkout: UserCheckout) -> Environment | None:
    """Finds the environment of the user's shell: a venv, conda's, pyenv's or the system's."""
    for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"):
        if (prefix := os.environ.get(name)) and (venv := _venv(checkout.worktree.repository.root / prefix)):
            return venv
    if not (python := shutil.which("python3") or shutil.which("python")):
        return None
    if venv := _venv(Path(python).parent.parent):
        return venv
    if Path(python).parent.resolve().is_relative_to(checkout.path) or not os.path.isabs(python):
        return None
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        query = [str(python), "-I", "-S", "-c", _QUERY]
        answer = subprocess.check_output(query, cwd=checkout.path, stderr=subprocess.DEVNULL, timeout=30)
        executable, version, sites, scripts = json.loads(answer)
        programs = Path(executable).parent
        config = f"home = {programs}\ninclude-system-site-packages = false\nversion = {version}"
        sites = [Path(site).resolve() for site in sites if os.path.isdir(site)]
        return _venv(programs.parent) or Environment(  # a shim may stand for a virtual environment
            programs.parent, Path(executable), config, sites, [*map(Path, scripts), programs]
        )
    return None


def _poetry_or_pipenv_env(project: Path) -> Environment | None:
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(project)).digest()).decode()[:8]
    poetry = _poetry_folder(project)
    chosen = {f"{name}-py{env.get('minor')}" for name, env in _toml(poetry / "envs.toml").items()}
    found = sorted(poetry.glob(f"*-{digest}-py*"), key=lambda env: (env.name in chosen, env.stat().st_mtime))
    if (project / "Pipfile").exists():
        pipenv = os.environ.get("WORKON_HOME") or _xdg("XDG_DATA_HOME", ".local/share") / "virtualenvs"
        markers = Path(pipenv).expanduser().glob("*/.project")
        found += [marker.parent for marker in markers if read_text(marker) == str(project)]
    return _venv(found[-1]) if found else None


def _poetry_folder(project: Path) -> Path:
    is_mac = os.uname().sysname == "Darwin"
    configs = _xdg("XDG_CONFIG_HOME", "Library/Application Support" if is_mac else ".config") / "pypoetry"
    files = project / "poetry.toml", Path(os.environ.get("POETRY_CONFIG_DIR") or configs, "config.toml")
    settings = [_toml(file) for file in files]
    caches = [os.environ.get("POETRY_CACHE_DIR"), *(each.get("cache-dir") for each in settings)]
    caches.append(str(_xdg("XDG_CACHE_HOME", "Library/Caches" if is_mac else ".cache") / "pypoetry"))
    paths = [os.environ.get("POETRY_VIRTUALENVS_PATH")]
    paths += [each.get("virtualenvs", {}).get("path") for each in settings]
    path = str(next(filter(None, paths), "{cache-dir}/virtualenvs"))
    return project / os.path.expanduser(path.replace("{cache-dir}", str(next(filter(None, caches)))))


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"))


def _toml(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return tomllib.loads(read_text(file))
    return {}
