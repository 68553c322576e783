"""The forges that a workspace knows, and where the token of each comes from."""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from briefing import ReadError
from briefing.files import read_text
from briefing.yamltext import MAX_BYTES
from hall.config.entries import Config
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.forges import GITHUB_VARIABLES, USUAL_VARIABLES, VARIABLES_BY_KIND, ForgeHost

_GITHUB = ForgeHost("github", "https://github.com")
_GITLAB = ForgeHost("gitlab", "https://gitlab.com")
# Where the second variable is set, it says whose token the first holds. Gitea's CI sets GitHub's names.
_OWNERS = {"GITHUB_TOKEN": "GITHUB_SERVER_URL", **dict.fromkeys(VARIABLES_BY_KIND["gitlab"], "GITLAB_HOST")}
_COMMANDS = {
    "github": ("gh", "auth", "token", "--hostname"),
    "gitlab": ("glab", "config", "get", "token", "--host"),
}
_COMMAND_SECONDS = 60  # a keyring may wait for its user


def known_forges(config: Config, variables: Mapping[str, str]) -> list[ForgeHost]:
    """A usual variable serves only the first forge that could use it, so no token goes to two hosts."""
    hosts = _listed(config)
    hosts |= {public.url: public for public in (_GITHUB, _GITLAB) if public.url not in hosts}
    taken = {name for host in hosts.values() for name in host.token_variables}
    for url, host in hosts.items():
        if not host.token_variables:
            usual = GITHUB_VARIABLES if url == _GITHUB.url else VARIABLES_BY_KIND[host.kind]
            free = tuple(name for name in usual if name not in taken and _may_serve(name, url, variables))
            hosts[url] = replace(host, token_variables=free)
            taken.update(free)
    return list(hosts.values())


def withheld_everywhere(config: Config, variables: Mapping[str, str]) -> tuple[str, ...]:
    """The variables that no tree of the workspace gets, even if it uses no forge."""
    listed = _listed(config)
    named = (
        name
        for host in known_forges(config, variables)
        if host.url in listed
        for name in host.token_variables
    )
    return (*named, *(USUAL_VARIABLES if _has_intake(config.root) else ()))


def token_in(variables: Mapping[str, str], host: ForgeHost) -> str:
    return next(filter(None, (variables.get(name, "").strip() for name in host.token_variables)), "")


def find_token(host: ForgeHost, variables: Mapping[str, str]) -> str:
    """Raises ConfigError if neither a variable nor the user's `gh` or `glab` has one."""
    if not (token := token_in(variables, host) or _ask_program(host, variables)):
        raise ConfigError(f"no token for {host.url}: {token_advice(host)}")
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"the token for {host.url} contains invalid characters; copy it again")
    return token


def token_advice(host: ForgeHost) -> str:
    names = host.token_variables
    advice = f"set {' or '.join(names)}" if names else "name its variable with `token_env` under `forges:`"
    return f"{advice}, or run `{_COMMANDS[host.kind][0]} auth login`" if host.kind in _COMMANDS else advice


def _listed(config: Config) -> dict[str, ForgeHost]:
    entries = (e for e in (*config.from_files, *config.from_flags) if e.key == "forges" and not e.withheld)
    return {host.url: host for entry in entries for host in entry.value}


def _may_serve(name: str, url: str, variables: Mapping[str, str]) -> bool:
    owner = variables.get(_OWNERS.get(name, ""), "").strip().lower()
    return not owner or owner.rpartition("//")[2].partition("/")[0] == urlsplit(url).netloc


def _has_intake(root: Path) -> bool:
    """Searches the raw text, so that the token stays secret even if the file does not parse."""
    try:
        text = read_text(root / ".raider-hall.yml", MAX_BYTES)
    except ReadError:
        return False
    return bool(re.search(r"""(?m)(?:^|[{,])[ \t"']*intake["']?[ \t]*:""", text))


def _ask_program(host: ForgeHost, variables: Mapping[str, str]) -> str:
    """Without the usual variables, which it would answer with for any host."""
    if host.kind in _COMMANDS:
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                [*_COMMANDS[host.kind], urlsplit(host.url).netloc],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                cwd="/",  # glab also reads a file in the repository
                env={name: value for name, value in variables.items() if not name.endswith("_TOKEN")},
                timeout=_COMMAND_SECONDS,
            )
            if not done.returncode and len(words := done.stdout.decode(errors="replace").split()) == 1:
                return words[0]
    return ""
