"""Model requests, completions and errors."""

import re
from typing import Any, Literal

from msgspec import Struct

from raider_worker.protocol.conversation import IMAGE_TOKENS, Assistant, Message, Usage, images_in
from raider_worker.protocol.errors import RaiderError

Api = Literal["messages", "responses", "chat", "script"]

# `rate_limit` and `overloaded` slow the whole endpoint down; `transient`, `unreachable` and `bad_call` (the
# model's own slip) are retried alone; `no_quota` needs a long wait and `no_model` another model; `too_long`
# means that the conversation no longer fits, and `images` and `thinking` that it may pass without those;
# nothing helps against `fatal`.
Fault = Literal[
    "rate_limit", "overloaded", "transient", "unreachable", "bad_call", "no_quota", "no_model",
    "too_long", "images", "thinking", "fatal",
]  # fmt: skip

BYTES_PER_TOKEN = 4


class Cloud(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where in a cloud an engine's calls go. It is stored, so it holds no secret."""

    region: str = ""
    regions: dict[str, str] = {}  # of models that have their own, by the start of the model's id
    project: str = ""  # empty: that of the credentials
    model_prefix: str = ""  # of Bedrock's ids
    api_version: str = ""  # of Azure OpenAI
    skips_sign_in: bool = False  # a gateway adds the cloud's credentials
    caches: bool = True


class Endpoint(Struct, frozen=True, kw_only=True):
    """Where an engine's calls go. It is stored, so it names its key's variable and never holds the key."""

    engine: str
    api: Api
    url: str
    key_variable: str | None
    needs_key: bool
    model: str | None  # the one used unless an agent asks for another
    is_model_named: bool = True  # false if `model` is only the engine's default
    custom_url: bool = False  # set by the `url` setting, not by the SDK's variable
    options: dict[str, Any] = {}
    tiers: dict[str, str] = {}  # the user's own model for a tier
    allowed_models: tuple[str, ...] | None = None  # tiers, ids and starts of ids; None allows all
    model_ids: dict[str, str] = {}  # the server's own name for a model, such as a deployment or an ARN
    cloud: Cloud | None = None


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    input_schema: dict[str, Any]


class ModelRequest(Struct, frozen=True, kw_only=True):
    model: str
    system: str
    messages: list[Message]
    tools: list[ToolSpec] = []
    agent: str = ""  # the name of the asking agent's definition
    purpose: Literal["chat", "compaction", "hook"] = "chat"
    effort: str | None = None  # None: the endpoint's `reasoning_effort`; empty: the server's default

    def estimated_tokens(self, encoded_size: int) -> int:
        """Estimates from the JSON size, with images counted separately."""
        images = images_in(self.messages)
        text = encoded_size - sum(len(image.data) for image in images)
        return text // BYTES_PER_TOKEN + len(images) * IMAGE_TOKENS


class Completion(Struct, frozen=True):
    message: Assistant
    usage: Usage
    window: int = 0  # the model's context in tokens, where that is known
    stop_details: str = ""  # why the model refused, or what was wrong with a call that it wrote as text
    cost: float | None = None  # in dollars, if the price is known
    model: str = ""  # that answered, which may be a fallback model


class EngineError(RaiderError):
    def __init__(self, message: str, fault: Fault = "fatal", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.fault = fault
        self.retry_after = retry_after
        self.is_costly = False  # the attempt was slow or expensive, and a retry would be too
        self.is_billed = False
        self.has_output = False  # the model had begun to write
        self.is_final = False  # a part of the reply has been passed on, so the call cannot be repeated

    @property
    def cause(self) -> str:
        """The message without the advice that follows it."""
        return re.split(r"(?<=\))\. ", str(self), maxsplit=1)[0].removesuffix(".")
