"""Classifies a failed model call: whether to retry, and which message the user gets."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import httpx2

from hall.config.parsers.headers import redact_header_values
from hall.gateway.engines.rate_limits import permanent_limit
from hall.gateway.engines.reset_times import seconds_until_reset
from hall.protocol.caller import Headers
from raider_worker.protocol.conversation import images_in
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.model import Endpoint, EngineError, Fault, ModelRequest
from raider_worker.protocol.providers import PROVIDERS

MAX_DETAIL = 500
_CERTIFICATE_FIX = "If a private authority signed the certificate, name its PEM file in CURL_CA_BUNDLE."
_PROXY_FIX = "Check the proxy and the address, or list the host in NO_PROXY to reach it directly."
_LOGIN_FIX = "Put USER:PASSWORD@ in the proxy's URL."
_WORKSPACE_FIX = "Set ANTHROPIC_WORKSPACE_ID, or anthropic-workspace-id under `headers` in the config."

# An error inside a stream has no status of its own, only a type or a code.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "server_is_overloaded": 529,
}
# Compatible servers share no codes, so these are matched against the codes and the message together.
_NO_FUNDS = re.compile(
    r"(spend|usage)[ _]limit|insufficient_quota|billing_hard_limit|credit[ _]balance"
    r"|insufficient (balance|credit)|credits are depleted|all available credits|spending (cap|limit)"
)
_TOO_LONG = re.compile(
    r"(prompt|input|request|conversation) (is )?too (long|large)|too large for model|reduce the length"
    r"|context[ _](length|window|size|limit)|maximum prompt length|exceeds the maximum number of tokens"
)
_THINKING = re.compile(
    r"signature\W+in\W+thinking|thinking\W+blocks? .{0,60}cannot be modified|invalid_encrypted_content"
    r"|encrypted content .{0,100}could not be|(corrupted|invalid) thought.signature|item with id 'rs_"
)
_TOO_MANY_TOOLS = re.compile(
    r"tools\W+(array too long|maximum number of items)|too many (tools|functions)|maximum tools limit"
    r"|(at most|more than|maximum of) \d+ (tools|function)"
)
_OUTPUT_LIMIT = re.compile(r"max_\w*tokens(: \d+ >| is too large)")
_IMAGES = re.compile(r"image[ _](input|url|content)|support image|multi-?modal")
_BAD_KEY = re.compile(r"api key not valid|valid api key|invalid[ _]api[ _]key")
_NO_MODEL = re.compile(
    r"model_not_found|model_decommissioned|(invalid|unknown|not a valid)[ _]model"
    r"|model\b.{0,100}(not found|not exist)"
)


class ErrorTranslator:
    """Builds an endpoint's errors. A server's message is quoted on one line, with secrets redacted."""

    def __init__(self, endpoint: Endpoint, key: str, headers: Headers = ()) -> None:
        self._key = key
        self._headers = headers
        self._label = f"Engine '{endpoint.engine}' at {endpoint.url}"
        self._key_fix = f"Set {endpoint.key_variable} or pass -k." if endpoint.key_variable else "Pass -k."
        provider = PROVIDERS[endpoint.engine]
        if endpoint.url == provider.url and provider.key_variable:
            self.url_fix = "Check the network and any proxy."
        else:
            setting = provider.url_variable if provider.url_variable and not endpoint.custom_url else "`url`"
            self.url_fix = f"Check that the server is running and that {setting} is its API's address."

    def setup_error(self, cause: Exception) -> ConfigError:
        return ConfigError(
            f"{self._label} cannot be set up ({self.quote(str(cause))}). "
            "Check the address, the proxy variables and SSL_CERT_FILE."
        )

    def transient_error(self, what: str) -> EngineError:
        return EngineError(f"{self._label} {self.quote(what)}.", "transient")

    def timeout_error(self, received: str, seconds: float) -> EngineError:
        error = EngineError(
            f"{self._label} timed out: {received} came for {seconds:g} s. "
            "For a slow model, raise stream_timeout.",
            "transient",
        )
        error.is_costly = True
        return error

    def connection_error(self, cause: BaseException) -> EngineError:
        reason = self.quote(str(cause)) or type(cause).__name__
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            fix = _PROXY_FIX if isinstance(cause, httpx2.ProxyError) else self.url_fix
            fix = _CERTIFICATE_FIX if "CERTIFICATE_VERIFY_FAILED" in reason else fix
            return EngineError(f"{self._label} cannot be reached ({reason}). {fix}", "unreachable")
        return self.transient_error(f"dropped the connection ({reason})")

    def api_error(self, request: ModelRequest, body: object, response: httpx2.Response | None) -> EngineError:
        message, codes = _read_error(body)
        in_stream = response is None or response.is_success
        status = _status_of(codes) if response is None or in_stream else response.status_code
        error_text = " ".join([*codes, message[:2000]]).lower()
        whole, headers = str(body)[:5000].lower(), response.headers if response else httpx2.Headers()
        if status == 429:  # Gemini names the quota only in the details
            error_text += f" {whole}"
        fault, what, fix = self._diagnose(request, status, error_text, headers)
        detail = ": ".join(filter(None, ["" if in_stream else f"HTTP {status}", self.quote(message)]))
        text = f"{self._label} {what} ({detail or 'no reason given'}). {fix}".rstrip()
        if (seconds := seconds_until_reset(headers, whole)) and seconds > 60:
            reset = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(round(time.time() + seconds)))
            text += f" It asks for a wait until {reset}."
        return EngineError(text, fault, seconds)

    def _diagnose(
        self, request: ModelRequest, status: int, error_text: str, headers: Mapping[str, str]
    ) -> tuple[Fault, str, str]:
        model, has_images = request.model, bool(images_in(request.messages))
        if status == 402 or _NO_FUNDS.search(error_text):
            fix = "Add credit or raise the account's spend limit."
            return "no_quota", "has no credit or quota left", fix
        if status < 500 and "anthropic-workspace-id" in error_text:
            return "fatal", "needs the id of one of the key's workspaces", _WORKSPACE_FIX
        if status == 407:
            return "fatal", "is behind a proxy that wants a login", _LOGIN_FIX
        if status == 401 or (status in (400, 403) and _BAD_KEY.search(error_text)):
            return "fatal", "rejected the API key" if self._key else "needs an API key", self._key_fix
        if _THINKING.search(error_text):  # with any status: some proxies answer 429
            return "thinking", "refused the thinking that was sent back", ""
        if status == 429 or (status == 413 and "per minute" in error_text):
            permanent = permanent_limit(request, error_text, headers)
            return permanent or ("rate_limit", "is limiting the rate of requests", "")
        if _TOO_MANY_TOOLS.search(error_text):
            return "fatal", f"does not take {len(request.tools)} tools", _advice_on_tools(request)
        if _OUTPUT_LIMIT.search(error_text) and "context" not in error_text:
            return "fatal", f"does not let {model!r} write that many tokens", "Set a lower response_size."
        if status == 413 or _TOO_LONG.search(error_text):
            return "too_long", f"found the conversation too long for {model!r}", ""
        if status in (503, 529):
            return "overloaded", "is overloaded", ""
        if has_images and _IMAGES.search(error_text):  # with any status: some servers answer 404 or 500
            return "images", "refused an image", ""
        if "tool_use_failed" in error_text:  # Groq's answer to a broken call; the next may be whole
            return "bad_call", "failed", ""
        if status in (408, 409, 499) or (status >= 500 and status != 501):
            return "transient", "failed", ""
        if _NO_MODEL.search(error_text) or (status == 404 and "model" in error_text):
            fix = "Name another with -m or the agent's `model`."
            return "no_model", f"does not know the model {model!r}", fix
        if status in (404, 405, 501) or status < 400:
            return "fatal", "does not serve this API there", self.url_fix
        if status == 403:
            return "fatal", "denied access", f"Check that the key may use {model!r}."
        # A server that knows only text may say no more than that a field should be a string.
        return "images" if has_images else "fatal", "refused the request", ""

    def blames_settings(self, error: EngineError) -> bool:
        """Whether the key, the address or the proxy is wrong, so that no other request would pass."""
        return any(fix in str(error) for fix in (self._key_fix, self.url_fix, _WORKSPACE_FIX, _LOGIN_FIX))

    def quote(self, text: str) -> str:
        text = redact_header_values(text, self._headers)
        if self._key:
            # As a whole word only, since local servers are often given keys like "x".
            edge = r"\b" if len(self._key) < 8 else ""
            text = re.sub(edge + re.escape(self._key) + edge, "[key]", text)
        line = " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_DETAIL]).split())
        return line.rstrip(".")


def _advice_on_tools(request: ModelRequest) -> str:
    names = (tool.name.split("__") for tool in request.tools)
    servers = Counter(parts[1] for parts in names if parts[0] == "mcp" and parts[1:]).most_common()
    if not servers:
        return "Leave some out with `tools` or `disallowedTools` in the agent's definition."
    return (
        f"Tools by MCP server: {', '.join(f'{name} ({count})' for name, count in servers)}. "
        "Set `disabled: true` in a server's entry, or leave tools out in the agent's definition, "
        f"as with `disallowedTools: [mcp__{servers[0][0]}]`."
    )


def _read_error(body: Any) -> tuple[str, list[str]]:
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return str(body or ""), []
    details = body.get("details")
    detailed = details.get("error_code") if isinstance(details, dict) else None
    codes = detailed, body.get("code"), body.get("type")
    message = str(body.get("message") or body.get("detail") or body)
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        message += f": {metadata['raw']}"
    return message, [str(code) for code in codes if code]


def _status_of(codes: list[str]) -> int:
    for code in codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
    return 500
