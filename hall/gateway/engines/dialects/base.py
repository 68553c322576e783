"""The dialects' base class: cleans the history for any API, and builds the assistant message."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from hall.gateway.engines.gemini_schemas import fit_for_gemini
from hall.gateway.engines.grammar_schemas import fit_for_grammar
from hall.protocol.transcript import Encoded, Transcript, call_ids
from raider_worker.protocol import conversation
from raider_worker.protocol.conversation import Assistant, Message, ToolCall, ToolResult, User, well_formed
from raider_worker.protocol.model import Endpoint, ModelRequest, ToolSpec
from raider_worker.protocol.model_ids import makers_id, served_id
from raider_worker.protocol.providers import PROVIDERS, SAMPLING
from raider_worker.protocol.tool_names import STRUCTURED_OUTPUT
from raider_worker.system.ids import new_call_id

Json = dict[str, Any]

FILTERED = "the provider's content filter stopped it"

_CLOUD = re.compile(r"https://[\w.-]+\.(amazonaws\.com|api\.aws|googleapis\.com|azure\.(com|us))(/|$)")


class StreamError(Exception):
    """An error that came as an event, and that the SDK did not raise."""

    def __init__(self, body: object) -> None:
        self.body = body


class ApiCall(ABC):
    """Encodes one request and decodes its streamed response."""

    path: str
    call_id = re.compile(r"[a-zA-Z0-9_-]{1,40}")  # the ids from other APIs that this one accepts

    def __init__(self, endpoint: Endpoint, request: ModelRequest) -> None:
        self.endpoint = endpoint
        self.request = request
        self.served_model = served_id(endpoint, request.model)
        self.known_model = makers_id(endpoint, request.model)  # tells what the model accepts
        self.origin = f"{endpoint.api} {endpoint.url} {request.model}"
        self.usage = conversation.Usage()
        self.stop: conversation.StopReason | None = None
        self.stop_details = ""
        self.fingerprint = ""  # of the server's software, if it sends one
        self.effort = endpoint.options.get("reasoning_effort") if request.effort is None else request.effort
        self.output_limit: int | None = endpoint.options.get("response_size")
        # Claude signs its thinking for the system prompt, the tools and the messages before it.
        self.binds_thinking = "claude" in request.model.lower()
        self._prefix = 0
        self.opened_at = 0.0  # when the stream opened
        self.is_abandoned = False  # by its caller; the provider may bill it although nothing has come
        self.written = 0  # characters of text, thinking and arguments, for when no usage is sent
        messages = request.messages
        self._used_ids = messages.call_ids if isinstance(messages, Transcript) else call_ids(messages)

    @abstractmethod
    def body(self) -> Json: ...

    @abstractmethod
    def read(self, event: Json) -> str:
        """Consumes one event and returns the text that it adds to the answer."""

    @abstractmethod
    def answer(self) -> Assistant: ...

    @abstractmethod
    def encode_messages(self, history: Iterable[Message]) -> list[Json]:
        """Must give the same entries if it gets the conversation in pieces that each start with a step."""

    @abstractmethod
    def encode_plain(self, message: Assistant) -> list[Json]:
        """Encodes `message` without provider extras."""

    def encode_assistant(self, message: Assistant) -> list[Json]:
        if message.native is None:
            return self.encode_plain(message)
        encoded: list[Json] = msgspec.json.decode(message.native.json)
        return encoded

    def tools(self) -> list[ToolSpec]:
        return self._encoded.tools

    @cached_property
    def _encoded(self) -> Encoded:
        """What an earlier request or attempt has left for this one, or else an empty start."""
        request = self.request
        made_for = self.endpoint, request.model, request.system, request.tools
        known = request.messages.encoded if isinstance(request.messages, Transcript) else None
        if known and known.made_for == made_for:
            return known
        tools = self._fitted_tools()
        checksum = crc32(msgspec.json.encode([request.system, tools])) if self.binds_thinking else 0
        return Encoded(made_for, tools, checksum)

    def _fitted_tools(self) -> list[ToolSpec]:
        tools = self.request.tools
        if "gemini" in self.known_model:
            tools = [
                replace(t, input_schema=fit_for_gemini(t.input_schema)) if t.name == STRUCTURED_OUTPUT else t
                for t in tools
            ]
        if self.endpoint.url == PROVIDERS[self.endpoint.engine].url or _CLOUD.match(self.endpoint.url):
            return tools
        return [replace(t, input_schema=fit_for_grammar(t.input_schema)) for t in tools]

    def history(self) -> list[Any]:
        """The conversation's entries. Those before the last step may be `Raw`, and the rest are dicts."""
        messages, done = self.request.messages, self._encoded
        self._prefix = done.checksum
        if isinstance(messages, Transcript):
            if end := _last_step(messages, after=done.length):
                entries = self.encode_messages(self._cleaned(messages[done.length : end]))
                part = msgspec.Raw(msgspec.json.encode(entries)[1:-1])
                done = done._replace(checksum=self._prefix, length=end, parts=(*done.parts, part))
            messages.encoded = done
        return [*done.parts, *self.encode_messages(self._cleaned(messages[done.length :]))]

    def _cleaned(self, messages: list[Message]) -> Iterator[Message]:
        """The messages without what APIs reject: empty content, and other origins' extras and ids.

        A message is encoded identically in every request, for caches and thinking signatures. Signed thinking
        is sent back only if everything before it is unchanged.
        """
        for message in self._accepted_messages(messages):
            if self.binds_thinking:
                self._prefix = crc32(msgspec.json.encode(message), self._prefix)
            yield message

    def _accepted_messages(self, messages: list[Message]) -> Iterator[Message]:
        renamed: dict[str, str] = {}
        for message in messages:
            if isinstance(message, User):
                yield message if message.content.strip() else User("(empty message)", message.images)
            elif isinstance(message, ToolResult):
                content = message.content if message.content.strip() else "(no output)"
                call_id = renamed.get(message.id, message.id)
                yield msgspec.structs.replace(message, id=call_id, content=content)
            elif _is_step(message):
                native, calls = message.native, message.calls
                if native is None or (native.origin, native.prefix) != (self.origin, self._prefix):
                    renamed = {c.id: _digest(c.id)[:9] for c in calls if not self.call_id.fullmatch(c.id)}
                    calls = tuple(ToolCall(renamed.get(c.id, c.id), c.name, c.arguments) for c in calls)
                    yield Assistant(message.content, calls)
                else:
                    renamed = {}
                    yield message

    def options(self, **fields: str) -> Json:
        """The sampling options that are set, and those of `fields` under the API's names for them."""
        chosen = self.endpoint.options
        fields |= {option: option for option in SAMPLING[self.endpoint.api]}
        return {field: chosen[option] for option, field in fields.items() if option in chosen}

    def predates(self, date: str) -> bool:
        """Whether this is a version of Azure OpenAI from before `date`, which rejects later fields."""
        cloud = self.endpoint.cloud
        return cloud is not None and not self.endpoint.url.endswith("/v1") and cloud.api_version < date

    def cache_key(self) -> str:
        """The same for all agents with this system prompt, so that they are routed to one cache."""
        return _digest(self.request.system)[:32]

    def new_call(self, call_id: object, name: object, arguments: object) -> ToolCall:
        """A call with an id that the conversation does not hold yet, and its arguments as text."""
        if not isinstance(call_id, str) or not call_id or call_id in self._used_ids:
            call_id = new_call_id()
        self._used_ids |= {call_id}
        text = well_formed(as_text(arguments))
        return ToolCall(well_formed(call_id), well_formed(str(name or "")), text if text.strip() else "{}")

    def assistant(self, text: str, calls: list[ToolCall], encoded: list[Json]) -> Assistant:
        """Builds the answer, attaching `encoded` unless the text and calls can reproduce it."""
        stop = self.stop or "end"
        if stop in ("end", "tools"):  # servers confuse the two
            stop = "tools" if calls else "end"
        message = Assistant(well_formed(text), tuple(calls), stop)
        if encoded == self.encode_plain(message) and all(self.call_id.fullmatch(call.id) for call in calls):
            return message
        native = conversation.NativeMessage(self.origin, well_formed(as_text(encoded)), self._prefix)
        return msgspec.structs.replace(message, native=native)


def _is_step(message: Message) -> bool:
    return isinstance(message, Assistant) and bool(message.calls or message.content.strip())


def _last_step(messages: list[Message], after: int) -> int | None:
    """The last place where no dialect joins a message to what precedes it."""
    places = range(len(messages) - 1, after, -1)
    return next(
        (i for i in places if _is_step(messages[i]) and not isinstance(messages[i - 1], Assistant)), None
    )


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parse_object(text: str) -> Json | None:
    try:
        return msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def valid_arguments(call: ToolCall) -> str:
    """Servers parse the calls in a history, so one malformed call would fail every later request."""
    return call.arguments if parse_object(call.arguments) is not None else "{}"


def valid_name(call: ToolCall) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed"


def token_count(usage: Json | None, field: str) -> int:
    return max(0, int((usage or {}).get(field) or 0))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
