"""Checks a model against a run's settings. These checks make no call and need no running gateway."""

import msgspec
from msgspec.structs import replace

from hall.gateway.engines import prices
from hall.protocol.accounting import Charge, HallLimits
from hall.protocol.model_calls import ModelCall
from hall.protocol.transcript import Transcript
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.errors import ConfigError, RunError
from raider_worker.protocol.model import Endpoint, ModelRequest
from raider_worker.protocol.settings import Limits, Settings

_INPUT_MARGIN = 2  # dense text has twice the tokens that its size suggests
_USUAL_OUTPUT = 4000
_ASSUMED_OUTPUT = {"responses": 128_000, "chat": 32_000, "script": 32_000}  # where a request sets no limit


class UnknownPriceError(RunError):
    pass


def require_price(endpoint: Endpoint, model: str, limits: Limits, hall: HallLimits | None = None) -> None:
    has_budget, has_day_cap = limits.budget_usd is not None, hall and hall.usd_per_day is not None
    if (has_budget or has_day_cap) and prices.cost(endpoint, model, Usage(1, 1)) is None:
        name, other = ("usd_per_day", "") if has_day_cap else ("budget_usd", ", or use budget_tokens")
        raise UnknownPriceError(
            "budget",
            f"{name} cannot be enforced: the price of {model} is not known. Give it in dollars per "
            f"million tokens with -o price_input=N -o price_output=N{other}",
        )


def estimate(call: ModelCall) -> tuple[Charge, Charge]:
    """What the call costs with an answer of usual length, and at most. Both assume no cached input."""
    endpoint, request, relayed = call.endpoint, call.request, call.relayed
    tokens = relayed.input_tokens if relayed else request.estimated_tokens(_size(request))
    most, output = tokens * _INPUT_MARGIN, _output_limit(call)
    written = most if endpoint.api == "messages" else 0
    usages = Usage(tokens, min(output, _USUAL_OUTPUT)), Usage(most, output, cache_write_tokens=written)
    low, high = (Charge(prices.cost(endpoint, request.model, each) or 0.0, each.tokens) for each in usages)
    return low, high


def _size(request: ModelRequest) -> int:
    if isinstance(request.messages, Transcript):
        return len(msgspec.json.encode(replace(request, messages=[]))) + request.messages.size
    return len(msgspec.json.encode(request))


def _output_limit(call: ModelCall) -> int:
    if call.relayed:
        return call.relayed.output_limit or _ASSUMED_OUTPUT["responses"]
    if call.endpoint.api == "messages":
        from hall.gateway.engines.dialects.messages import Messages

        return Messages(call.endpoint, call.request).output_limit or 0
    return int(call.endpoint.options.get("response_size", _ASSUMED_OUTPUT[call.endpoint.api]))


def check_model(settings: Settings, model: str) -> None:
    """Raises, before a run starts, what would otherwise fail its first call."""
    endpoint = settings.endpoints[settings.engine]
    if endpoint.api == "script":
        from hall.gateway.engines.script import load_rules

        if "rules_file" not in endpoint.options:
            raise ConfigError("the script engine needs its rules: add -o rules_file=FILE")
        load_rules(endpoint.options["rules_file"])
    try:
        require_price(endpoint, model, settings.limits)
    except RunError as error:
        raise ConfigError(str(error)) from None
