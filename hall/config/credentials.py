"""Resolves a tree's API keys, headers and environment from its caller. None of these is stored."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from hall.config import cloud_access, forges, runners
from hall.config.hall_file.bot_tokens import bot_secrets
from hall.config.parsers.endpoints import resolve_endpoint
from hall.config.parsers.headers import HEADER_VARIABLES, merge_headers, secret_values, variable_headers
from hall.protocol.caller import Caller, ConfiguredHeaders, ConfiguredValue, Headers, McpServer
from raider_worker.protocol.errors import ConfigError, needs_extra
from raider_worker.protocol.forges import USUAL_VARIABLES, ForgeHost
from raider_worker.protocol.model import Endpoint
from raider_worker.protocol.providers import PROVIDERS, SECRET_VARIABLES
from raider_worker.protocol.redaction import Environment, SecretFingerprint, fingerprints_of, redact
from raider_worker.protocol.runners import is_outside
from raider_worker.protocol.settings import Settings
from raider_worker.system.network.variables import check_route, with_absolute_paths
from raider_worker.system.privacy import erase_secrets

if TYPE_CHECKING:
    from hall.config.entries import Config
    from hall.config.resolve import Resolver


_SECRET_NAMES = SECRET_VARIABLES.union(HEADER_VARIABLES)
_found_with_keys: set[str] = set()  # this process's other variables that hold a key of one of its callers


class Credentials(Struct, frozen=True):
    keys: dict[str, str | None]  # by engine; None where the endpoint takes no key
    engine_errors: dict[str, str]  # by engine: why it cannot be used
    environment: Environment  # without the keys
    umask: int
    servers: dict[str, McpServer] = {}
    fingerprints: tuple[SecretFingerprint, ...] = ()
    headers: dict[str, Headers] = {}  # by engine
    notify: tuple[str, ...] = ()
    sign_in_variables: dict[str, str] = {}  # the environment in which a cloud's library finds credentials
    forge_token: str = ""  # for `Settings.forge`; without it, a job asks `gh` or `glab`
    runner_env: dict[str, dict[str, str]] = {}  # by runner

    def __repr__(self) -> str:
        return "Credentials(…)"


def current_caller(api_key: str | None = None, root: Path | None = None) -> Caller:
    """Describes this process. With `root`, includes the keys in that workspace's config files."""
    from hall.config.resolve import Resolver
    from hall.config.sources.loader import load_config

    if root is None:
        return caller_of(None, api_key)
    config = load_config(root, Path.home())
    return with_key_command(caller_of(config, api_key), Resolver(config, os.environ))


def with_key_command(caller: Caller, resolver: "Resolver") -> Caller:
    """Runs the `api_key_command` of the resolver's engine, unless a key is given."""
    from hall.config.environment import run_key_command

    if caller.api_key or (command := resolver.key_command()) is None:
        return caller
    added = run_key_command(command, resolver.engine, variables_of(caller), resolver.config.root)
    return replace(caller, variables=caller.variables | added)


def with_forge(caller: Caller, host: ForgeHost, token: str = "") -> Caller:
    """Makes secrets of every forge's variables, and of the token. Without one, it looks in the variables."""
    names = (*caller.key_variables, *USUAL_VARIABLES, *host.token_variables)
    token = token or caller.forge_tokens.get(host.url) or forges.token_in(variables_of(caller), host)
    caller = replace(caller, key_variables=tuple(dict.fromkeys(names)), forge_tokens={host.url: token})
    _hide_keys(caller)
    return caller


def caller_of(config: "Config | None", api_key: str | None) -> Caller:
    from hall.config.environment import added_variables
    from hall.config.mcp_servers import servers_of
    from hall.config.permissions import alias_variables

    os.umask(umask := os.umask(0o077))  # the umask can be read only by setting it
    from_files, given = (config.from_files, config.from_flags) if config else ([], [])
    inherited = with_absolute_paths(os.environ)
    added = with_absolute_paths(added_variables(config, inherited)) if config else {}
    variables = inherited | added
    targets = [entry for entry in (*from_files, *given) if entry.key == "notify"]
    caller = Caller(
        _encode(inherited),
        api_key,
        umask,
        keys=[ConfiguredValue(e.engine, e.value) for e in (*from_files, *given) if e.key == "api_key"],
        urls=[ConfiguredValue(e.engine, e.value) for e in from_files if e.key == "url" and not e.withheld],
        servers=servers_of(config, variables, lambda _: None) if config else {},
        key_variables=(*alias_variables(config), *forges.withheld_everywhere(config, variables))
        if config
        else (),
        bot_secrets=bot_secrets(config.root, os.environ) if config else (),
        headers=[
            ConfiguredHeaders(e.engine, e.value, e.file is not None)
            for e in (*from_files, *given)
            if e.key == "headers" and not e.withheld
        ],
        variables=added,
        notify=next((entry.value for entry in reversed(targets) if not entry.withheld), ()),
        notify_secrets=tuple(url for entry in targets for url in entry.value),
        runner_env=runners.environments_of(config, variables) if config else {},
    )
    _hide_keys(caller)
    return caller


def _hide_keys(caller: Caller) -> None:
    """Removes the caller's keys from what /proc shows of this process, and of the Hall that it may start."""
    fingerprints = secret_fingerprints(caller)

    def has_key(text: str) -> bool:
        return redact(text, fingerprints) != text

    def is_secret(name: str, value: str) -> bool:
        return name in _SECRET_NAMES or name in caller.key_variables or has_key(value)

    _found_with_keys.update(name for name, value in os.environ.items() if is_secret(name, value))
    erase_secrets(is_secret, has_key)


def variables_of(caller: Caller) -> dict[str, str]:
    return _decode(caller.environment) | caller.variables


def _decode(environment: Environment) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment}


def _encode(variables: Mapping[str, str]) -> Environment:
    return [(os.fsencode(name), os.fsencode(value)) for name, value in variables.items()]


def secret_fingerprints(caller: Caller) -> tuple[SecretFingerprint, ...]:
    variables = variables_of(caller)
    # A key that `env` has replaced is still a secret.
    names = (*SECRET_VARIABLES, *caller.key_variables)
    named = [found.get(name) for found in (_decode(caller.environment), variables) for name in names]
    layers = [one.headers for one in caller.headers]
    for engine in PROVIDERS:
        with suppress(ConfigError):  # `resolve_credentials` reports it
            layers += variable_headers(engine, variables).values()
    keys = [*(key.value for key in caller.keys), *(key for layer in layers for key in secret_values(layer))]
    keys += runners.secrets_in(caller.runner_env.values())
    others = (*caller.bot_secrets, *caller.notify_secrets, *caller.forge_tokens.values())
    return fingerprints_of([caller.api_key, *named, *others, *keys])


def resolve_credentials(settings: Settings, caller: Caller, engines: Iterable[str]) -> Credentials:
    """Resolves credentials for every endpoint. Raises ConfigError if one of `engines` is unusable."""
    if settings.forge:
        caller = with_forge(caller, settings.forge.host)
    variables = variables_of(caller)
    keys: dict[str, str | None] = {}
    headers: dict[str, Headers] = {}
    engine_errors: dict[str, str] = {}
    for engine, endpoint in settings.endpoints.items():
        try:
            if caller.notify and find_spec("apprise") is None:
                raise ConfigError(needs_extra("the setting notify", "notify"))
            if endpoint.api != "script":
                check_route(endpoint.url, variables)
            headers[engine] = _resolve_headers(settings, caller, engine, variables)
            _require_headers(settings, engine, headers[engine])
            key = _resolve_key(endpoint, variables, _given_key(settings, caller, engine))
            cloud_access.check_cloud(endpoint, key, headers[engine])
            keys[engine] = key
        except ConfigError as error:
            engine_errors[engine] = str(error)
    for engine in engines:
        if engine in engine_errors:
            raise ConfigError(engine_errors[engine] + runner_hint(settings, caller, engine))
    named = {*caller.key_variables, *(endpoint.key_variable for endpoint in settings.endpoints.values())}
    fingerprints = secret_fingerprints(caller)
    secrets: dict[str, str] = {}
    for engine in keys.keys() & {settings.engine, *(engine for engine, _ in settings.fallback_models)}:
        if cloud_access.signs_in(settings.endpoints[engine], keys[engine], headers[engine]):
            secrets |= cloud_access.sign_in_secrets(engine, variables)
    named |= cloud_access.withheld_variables(secrets, variables)
    environment = [
        (name, value)
        for name, value in without_keys(_encode(variables))
        # A key may be in other variables too.
        if os.fsdecode(name) not in named and redact(text := os.fsdecode(value), fingerprints) == text
    ]
    # A server inherits few variables, but it gets those of the `env` setting.
    added = {name: caller.variables[name] for name in _decode(environment) if name in caller.variables}
    servers = {
        name: replace(one, env=tuple(sorted((added | dict(one.env)).items()))) if one.command else one
        for name, one in caller.servers.items()
        if name in settings.servers
    }
    fingerprints += fingerprints_of(secrets.values())
    hidden = _SECRET_NAMES.union(caller.key_variables)
    return Credentials(
        keys,
        engine_errors,
        environment,
        caller.umask,
        servers,
        fingerprints,
        headers,
        caller.notify,
        sign_in_variables={name: value for name, value in variables.items() if name not in hidden},
        forge_token=caller.forge_tokens[settings.forge.host.url] if settings.forge else "",
        runner_env=runners.with_logins(caller.runner_env, settings.runners, variables),
    )


def has_key(settings: Settings, caller: Caller, engine: str) -> bool:
    """Whether the user has given `engine` a key, or a server that may need none."""
    if (endpoint := settings.endpoints.get(engine)) is None:
        return False
    given = (engine == settings.engine and caller.api_key) or _last_value(caller.keys, settings, engine)
    inherited = variables_of(caller).get(endpoint.key_variable or "", "").strip()
    return bool(given or inherited or not endpoint.needs_key)


def runner_hint(settings: Settings, caller: Caller, engine: str) -> str:
    """What to add to an error about `engine`, if it lacks a key and an outside agent could do without."""
    if has_key(settings, caller, engine) or is_outside(settings.runner):
        return ""
    return runners.suggestion(settings.runners, variables_of(caller).get("PATH"))


def without_keys(environment: Iterable[tuple[bytes, bytes]]) -> Environment:
    return [(name, value) for name, value in environment if os.fsdecode(name) not in _SECRET_NAMES]


def environment_without_secrets(root: Path | None) -> dict[str, str]:
    """This process's environment without API keys, forges' tokens and the workspace's bot tokens."""
    tokens = bot_secrets(root, os.environ) if root else ()
    keys = fingerprints_of([*tokens, *map(os.environ.get, (*SECRET_VARIABLES, *USUAL_VARIABLES))])
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _SECRET_NAMES | _found_with_keys | cloud_access.CLOUD_CREDENTIALS
        and value.strip() not in tokens
        and redact(value, keys) == value
    }


def _given_key(settings: Settings, caller: Caller, engine: str) -> str | None:
    if engine == settings.engine and (caller.api_key or settings.provider):
        return caller.api_key
    if key := _last_value(caller.keys, settings, engine):
        _check_url_unchanged(settings, caller, engine, "api_key is", "pass --api-key")
    return key


def _resolve_headers(
    settings: Settings, caller: Caller, engine: str, variables: Mapping[str, str]
) -> Headers:
    """Headers follow the engine's key. A `--provider` endpoint gets only those of the command line."""
    configured = [one for one in caller.headers if _applies_to(one.engine, settings, engine)]
    if engine == settings.engine and settings.provider:
        return merge_headers(one.headers for one in configured if not (one.from_file or one.engine))
    if any(one.from_file and one.headers for one in configured):
        _check_url_unchanged(settings, caller, engine, "headers are", "start a new run")
    from_variables = variable_headers(engine, variables).values()
    return merge_headers([*from_variables, *(one.headers for one in configured)])


def _require_headers(settings: Settings, engine: str, headers: Headers) -> None:
    """A resumed run that lacks one of its headers might be billed to another project."""
    present = {name.lower() for name, _ in headers}
    if missing := [name for name in settings.header_names.get(engine, ()) if name.lower() not in present]:
        raise ConfigError(
            f"this run sends the header {', '.join(missing)} to {engine}, which is not set here; "
            "set its variable again, or add it under `headers` in the config"
        )


def _applies_to(named: str | None, settings: Settings, engine: str) -> bool:
    return (named or settings.engine) == engine


def _last_value(found: list[ConfiguredValue], settings: Settings, engine: str) -> str:
    return next((one.value for one in reversed(found) if _applies_to(one.engine, settings, engine)), "")


def _check_url_unchanged(settings: Settings, caller: Caller, engine: str, subject: str, fix: str) -> None:
    if _last_value(caller.urls, settings, engine) != settings.config_urls.get(engine, ""):
        raise ConfigError(
            f"this run uses {settings.endpoints[engine].url} for {engine}, but the config's {subject} now "
            f"for another url; restore the previous url, or {fix}"
        )


def _resolve_key(endpoint: Endpoint, variables: Mapping[str, str], given: str | None) -> str | None:
    if not endpoint.custom_url and endpoint.api != "script":
        url = resolve_endpoint(endpoint.engine, {}, variables).url
        if url != endpoint.url:
            raise ConfigError(
                f"this run uses {endpoint.url} for {endpoint.engine}, but the environment here names {url}; "
                f"restore the previous base URL{' or region' if endpoint.cloud else ''}"
            )
    key = (given or variables.get(endpoint.key_variable or "", "")).strip()
    if not key and endpoint.needs_key:
        if endpoint.key_variable is None:
            raise ConfigError(f"no API key for {endpoint.url}: pass --api-key")
        raise ConfigError(f"no API key for {endpoint.engine}: set {endpoint.key_variable}, or pass --api-key")
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"the API key for {endpoint.engine} contains invalid characters; copy it again")
    return key or None
