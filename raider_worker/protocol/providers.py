"""The table of engines, and how settings become an endpoint and a model. No SDK is imported here."""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.model import Api, Endpoint
from raider_worker.protocol.model_ids import makers_id
from raider_worker.protocol.runners import LOGIN_VARIABLES

TIERS = ("haiku", "sonnet", "opus", "fable")

# The sampling options that each API gets, under the same name.
SAMPLING: Mapping[Api, tuple[str, ...]] = {
    "messages": ("top_p", "top_k"),
    "responses": ("top_p",),
    "chat": ("top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"),
}


class Provider(Struct, frozen=True, kw_only=True):
    api: Api = "chat"
    url: str
    url_variable: str | None = None
    key_variable: str | None = None
    model: str | None = None
    tiers: tuple[str, ...] = ()  # one model for each of TIERS
    families: tuple[str, ...] = ()  # how its own models' ids start, where `url_variable` may lead elsewhere
    price_list: str | None = None  # its id in genai-prices
    cloud: Literal["aws", "google", "azure"] | None = None  # whose credentials serve in place of a key
    switch: str | None = None  # the variable that makes it Claude Code's provider
    skip_variable: str | None = None  # turns the sign-in off, for a gateway


_CLAUDE = ("claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2")
_GPT = ("gpt-6-luna", "gpt-6.1-terra", "gpt-6.2-sol", "gpt-6.3-astra")


def _claude_on(
    cloud: Literal["aws", "google", "azure"], name: str, url: str, prefix: str, key: str, price_list: str
) -> Provider:
    """`name` and `prefix` are parts of Claude Code's variables. `{}` in `url` is a region or a resource."""
    return Provider(
        api="messages",
        url=url,
        url_variable=f"ANTHROPIC_{prefix}_BASE_URL",
        key_variable=key,
        model=_CLAUDE[0],
        tiers=_CLAUDE,
        families=("claude-",),
        price_list=price_list,
        cloud=cloud,
        switch=f"CLAUDE_CODE_USE_{name}",
        skip_variable=f"CLAUDE_CODE_SKIP_{name}_AUTH",
    )


# Engines are detected in this order.
PROVIDERS: Mapping[str, Provider] = {
    "anthropic": Provider(
        api="messages",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variable="ANTHROPIC_API_KEY",
        model="claude-haiku-5-5",
        tiers=_CLAUDE,
        families=("claude-",),
        price_list="anthropic",
    ),
    "openai": Provider(
        api="responses",
        url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variable="OPENAI_API_KEY",
        model="gpt-6-luna",
        tiers=_GPT,
        families=("gpt-4", "gpt-5", "gpt-6", "o3", "o4"),
        price_list="openai",
    ),
    "deepseek": Provider(
        url="https://api.deepseek.com",
        key_variable="DEEPSEEK_API_KEY",
        model="deepseek-flash",
        tiers=("deepseek-flash", "deepseek-flash", "deepseek-v4-pro", "deepseek-v4-pro"),
        price_list="deepseek",
    ),
    "groq": Provider(
        url="https://api.groq.com/openai/v1",
        key_variable="GROQ_API_KEY",
        model="openai/gpt-oss-20b",
        tiers=("openai/gpt-oss-20b", "openai/gpt-oss-120b", "openai/gpt-oss-120b", "openai/gpt-oss-120b"),
        price_list="groq",
    ),
    "mistral": Provider(
        url="https://api.mistral.ai/v1",
        key_variable="MISTRAL_API_KEY",
        model="mistral-5-nano",
        tiers=("mistral-5-nano", "mistral-5-flash", "mistral-large-4", "mistral-large-4"),
        price_list="mistral",
    ),
    "gemini": Provider(
        url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variable="GEMINI_API_KEY",
        model="gemini-3.5-flash-lite",
        tiers=("gemini-3.5-flash-lite", "gemini-4-hydrogen", "gemini-4-argon", "gemini-4-carbon"),
        price_list="google",
    ),
    "openrouter": Provider(
        url="https://openrouter.ai/api/v1", key_variable="OPENROUTER_API_KEY", price_list="openrouter"
    ),
    "bedrock": _claude_on(
        "aws", "BEDROCK", "https://bedrock-runtime.{}.amazonaws.com",
        "BEDROCK", "AWS_BEARER_TOKEN_BEDROCK", "aws",
    ),
    "foundry": _claude_on(
        "azure", "FOUNDRY", "https://{}.services.ai.azure.com/anthropic",
        "FOUNDRY", "ANTHROPIC_FOUNDRY_API_KEY", "azure",
    ),
    "anthropic-aws": _claude_on(
        "aws", "ANTHROPIC_AWS", "https://aws-external-anthropic.{}.api.aws",
        "AWS", "ANTHROPIC_AWS_API_KEY", "anthropic",
    ),
    "mantle": _claude_on(
        "aws", "MANTLE", "https://bedrock-mantle.{}.api.aws/anthropic",
        "BEDROCK_MANTLE", "AWS_BEARER_TOKEN_BEDROCK", "aws",
    ),
    "vertex": _claude_on(
        "google", "VERTEX", "https://{}-aiplatform.googleapis.com/v1",
        "VERTEX", "ANTHROPIC_VERTEX_ACCESS_TOKEN", "google",
    ),
    "azure": Provider(
        api="responses",
        url="",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variable="AZURE_OPENAI_API_KEY",
        model=_GPT[0],
        tiers=_GPT,
        price_list="azure",
        cloud="azure",
    ),
    "ollama": Provider(url="http://localhost:11434/v1", model="llama3.3"),
    "script": Provider(api="script", url="", model="script"),
}  # fmt: skip

# The SDKs take the added ones as keys too.
SECRET_VARIABLES = frozenset(
    [p.key_variable for p in PROVIDERS.values() if p.key_variable]
    + ["ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN"]
    + [name for names in LOGIN_VARIABLES.values() for name in names]
)


def is_on(text: str) -> bool:
    return text.strip().lower() not in ("", "0", "false", "no", "off", "inherit")


def claude_engine(variables: Mapping[str, str]) -> str:
    """The engine that Claude Code would call, and so the one that its settings are meant for."""
    switched = (name for name, p in PROVIDERS.items() if p.switch and is_on(variables.get(p.switch, "")))
    return next(switched, "anthropic")


def pick_model(
    endpoint: Endpoint,
    wanted: str | None,
    inherited: str | None,
    warn: Callable[[str], None] = lambda _: None,
) -> str:
    """The model of an agent that asks for `wanted`: an id, a tier, `inherit` or nothing.

    One that is not allowed gives way to an allowed version of it, else to the inherited or default model.
    """
    model, allowed = _resolve_model(endpoint, wanted, inherited), endpoint.allowed_models
    if allowed is None or _is_allowed(model, endpoint):
        return model
    family = _family(model)
    versions = [name for name in allowed if family and name.lower() != family and _family(name) == family]
    default = PROVIDERS[endpoint.engine].model
    usual = [name for name in (inherited, endpoint.model, default) if name and _is_allowed(name, endpoint)]
    listed = [_resolve_model(replace(endpoint, tiers={}), name, default) for name in allowed]
    # With an empty list, only the engine's default is left.
    choices = [*sorted(versions, reverse=True), *usual, *listed, default]
    if (choice := choices[0]) is None:
        raise ConfigError(f"the model {model} is not allowed, and neither is any other")
    is_asked_for = model != default or (wanted or "inherit").lower() != "inherit"
    if choice != model and is_asked_for:
        warn(f"{model} is not among the allowed models ({', '.join(allowed) or 'none'}); using {choice}")
    return choice


def preferred_model(endpoint: Endpoint, wanted: str, default: str) -> str:
    """The model for a definition's `defaultModel`. Nobody has asked for it, so any doubt leaves `default`."""
    provider, tier = PROVIDERS[endpoint.engine], tier_of(wanted)
    if default != endpoint.model or endpoint.options.keys() & {"price_input", "price_output"}:
        return default  # `allowed_models` chose it, or the user's prices are for that one
    if tier is not None and TIERS[tier] not in endpoint.tiers:
        if endpoint.tiers or provider.cloud == "azure":  # the server may have only the models that are listed
            return default
        if tier and provider.tiers[tier : tier + 1] == (default,):  # the engine has fewer models than tiers
            wanted = TIERS[min(tier + 1, len(TIERS) - 1)]
    return pick_model(endpoint, wanted, default)


def _is_allowed(model: str, endpoint: Endpoint) -> bool:
    """Listing one version of a tier excludes its other versions."""
    names = [name.lower() for name in endpoint.allowed_models or ()]
    ids = [name for name in names if name not in TIERS]
    known = makers_id(endpoint, model)
    if any(f"{one.lower()}-".startswith(f"{name}-") for one in (model, known) for name in ids):
        return True
    open_tiers = {name for name in names if name in TIERS} - {_family(name) for name in ids}
    own = dict(zip(TIERS, PROVIDERS[endpoint.engine].tiers, strict=False))
    return _family(known) in open_tiers or any(model == own.get(tier) for tier in open_tiers)


def _family(model: str) -> str | None:
    return next((tier for tier in TIERS if tier in model.lower()), None)


def _resolve_model(endpoint: Endpoint, wanted: str | None, inherited: str | None) -> str:
    wanted = (wanted or "").strip() or "inherit"
    tier = tier_of(wanted)
    if tier is None and wanted.lower() != "inherit":
        return wanted.removesuffix("[1m]")
    if tier is not None and TIERS[tier] in endpoint.tiers:
        return endpoint.tiers[TIERS[tier]]
    model = inherited or endpoint.model
    if model is None:
        raise ConfigError(f"Engine '{endpoint.engine}' has no default model. Name one with -m MODEL.")
    provider = PROVIDERS[endpoint.engine]
    # A base-URL variable leads to a proxy of the provider or to another server; the model tells which.
    serves_tiers = not endpoint.custom_url and (
        endpoint.url == provider.url or makers_id(endpoint, model).startswith(provider.families)
    )
    return provider.tiers[tier] if tier is not None and provider.tiers and serves_tiers else model


def tier_of(model: str) -> int | None:
    name = model.lower().removesuffix("[1m]")  # Claude Code's mark for the large context window
    return TIERS.index(name) if name in TIERS else None
