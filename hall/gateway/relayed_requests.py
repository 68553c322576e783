"""Decides whether an outside agent's HTTP request may be sent with the user's key, and what of it is sent."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec

from hall.protocol.model_calls import RelayedApi, RelayedRequest
from raider_worker.protocol.conversation import IMAGE_TOKENS
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.model import BYTES_PER_TOKEN, Endpoint
from raider_worker.protocol.providers import pick_model
from raider_worker.protocol.relay import HttpRequest

# The group `rest` follows the engine's address. A request that matches `free` only counts tokens.
_PATHS: dict[RelayedApi, str] = {
    "messages": r"(?P<rest>/v1/messages(?P<free>/count_tokens)?)",
    "responses": r"/v1(?P<rest>/responses(/compact|(?P<free>/input_tokens))?)",
    "chat": r"/v1(?P<rest>/chat/completions)",
    "gemini": r"/v1(beta)?(?P<rest>/models/(?P<model>\w[\w.-]*):"
    r"(generateContent|streamGenerateContent|(?P<free>countTokens)))",
}
_PARAMETERS = ("alt", "beta")
# None of these chooses an account or a project: the run's own headers do that.
_HEADERS = re.compile(
    r"accept|user-agent|anthropic-(beta|version)|x-app|x-claude-code-[\w-]+|openai-beta|originator"
    r"|(session|thread)[-_]id|x-client-request-id|x-(openai-internal-)?codex-[\w-]+|x-goog-api-client"
)
_TOOLS_IN_INPUT = b'"additional_tools"'  # the Responses API's other way to offer tools
_BASE64 = re.compile(rb'[",][A-Za-z0-9+/]{20000,}')


class RefusedRequestError(RaiderError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Body(msgspec.Struct):
    """The fields that tell what a call is for, and what it may cost."""

    model: str = ""
    stream: bool | None = None
    background: bool | None = None
    tools: list[msgspec.Raw] | None = None
    max_tokens: int | None = None
    max_output_tokens: int | None = None
    max_completion_tokens: int | None = None
    generation: dict[str, Any] | None = msgspec.field(default=None, name="generationConfig")

    @property
    def output_limit(self) -> int | None:
        gemini = (self.generation or {}).get("maxOutputTokens")
        limits = self.max_tokens, self.max_output_tokens, self.max_completion_tokens, gemini
        return next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 10**8), None)


def read_request(endpoint: Endpoint, request: HttpRequest) -> RelayedRequest:
    api, path = _route(endpoint, request)
    try:
        body = msgspec.json.decode(request.body, type=_Body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RefusedRequestError(400, f"the request's body cannot be read: {error}") from None
    model = path.get("model") or body.model
    if not (0 < len(model) <= 500 and model.isprintable()):
        raise RefusedRequestError(400, "the request names no model")
    if endpoint.allowed_models is not None and pick_model(endpoint, model, None) != model:
        allowed = ", ".join(endpoint.allowed_models) or "none"
        raise RefusedRequestError(400, f"{model} is not among the allowed models ({allowed})")
    if body.background:
        raise RefusedRequestError(400, "a background response is refused, since its cost cannot be counted")
    base = endpoint.url.rstrip("/").removesuffix("/openai" if api == "gemini" else "")
    query = urlencode([pair for pair in parse_qsl(request.query) if pair[0] in _PARAMETERS])
    text, images = _BASE64.subn(b"", request.body)
    return RelayedRequest(
        api=api,
        model=model,
        url=base + path["rest"] + (query and f"?{query}"),
        headers={name: value for name, value in request.headers.items() if _is_passed(name, value)},
        body=request.body,
        input_tokens=len(text) // BYTES_PER_TOKEN + images * IMAGE_TOKENS,
        output_limit=body.output_limit,
        is_streamed=bool(body.stream) or ":stream" in path["rest"],
        is_free=bool(path.get("free")),
        is_side_call=bool(path.get("free")) or not (body.tools or _TOOLS_IN_INPUT in text),
    )


def _route(endpoint: Endpoint, request: HttpRequest) -> tuple[RelayedApi, dict[str, str]]:
    if endpoint.cloud or endpoint.api == "script":
        raise RefusedRequestError(400, f"an outside agent cannot call the engine {endpoint.engine}")
    apis: list[RelayedApi] = ["messages"] if endpoint.api == "messages" else ["responses", "chat"]
    if endpoint.engine == "gemini":
        apis.append("gemini")
    for api in apis:
        if request.method == "POST" and (found := re.fullmatch(_PATHS[api], request.path, re.ASCII)):
            return api, found.groupdict()
    what = f"{request.method} {request.path[:200]}"
    raise RefusedRequestError(404, f"{what} is not passed on to {endpoint.engine}: only model calls are")


def _is_passed(name: str, value: str) -> bool:
    return bool(_HEADERS.fullmatch(name)) and value.isascii() and value.isprintable()
