"""Anthropic's Messages API."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from briefing import Briefing
from hall.gateway.engines.dialects import base
from hall.gateway.engines.dialects.base import ApiCall, Json, StreamError, token_count
from raider_worker.protocol.conversation import (
    Assistant,
    Image,
    Message,
    StopReason,
    ToolCall,
    ToolResult,
    Usage,
    User,
)
from raider_worker.protocol.model import Endpoint, ModelRequest

# The API requires a limit, and thinking counts against it. The first match in a model's id gives it.
_OUTPUT_LIMITS = {
    r"claude-opus-4(-[01]\b|-2025|$)": 32_000,
    r"claude-(\w+-4-5|sonnet-4(-0|-2025|$)|3-7)": 64_000,
    r"claude": 128_000,
    r"": 32_000,
}
_BEDROCK_LIMIT = 32_000  # Bedrock counts the whole limit against the quota while a call runs
# These use the Messages API too, but sign no prefix, and reject a call without its thinking.
_NEEDS_ALL_THINKING = re.compile("deepseek|kimi", re.IGNORECASE)

_CACHE = {"type": "ephemeral"}
_LOOK_BACK = 20  # from a mark, the cache searches this many blocks for an earlier entry
_STOPS: dict[str, StopReason] = {
    "tool_use": "tools",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Messages(ApiCall):
    path = "/v1/messages"

    def __init__(self, endpoint: Endpoint, request: ModelRequest) -> None:
        super().__init__(endpoint, request)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._counts: Json = {}
        self._mark = {"cache_control": _CACHE} if endpoint.cloud is None or endpoint.cloud.caches else {}
        self._skills: User | None = None
        self.binds_thinking = not _NEEDS_ALL_THINKING.search(request.model)  # a proxy may rename Claude
        limit = next(limit for models, limit in _OUTPUT_LIMITS.items() if re.search(models, self.known_model))
        if endpoint.engine in ("bedrock", "mantle"):
            limit = min(limit, _BEDROCK_LIMIT)
        self.output_limit = self.output_limit or limit

    def body(self) -> Json:
        request, cloud, messages = self.request, self.endpoint.cloud, self.history()
        body: Json = {
            "model": self.served_model,
            "max_tokens": self.output_limit,
            "stream": True,
            "messages": messages,
        }
        # On the body, the mark follows the end of the conversation. Not every cloud takes it there.
        (messages[-1]["content"][-1] if cloud else body).update(self._mark)
        self._mark_long_step(messages[-2:])
        if request.system.strip():  # its own cache mark lets siblings share the tools and system prompt
            body["system"] = [{"type": "text", "text": request.system, **self._mark}]
        if request.tools:
            body["tools"] = self.tools()
        if self.effort:
            body["output_config"] = {"effort": self.effort}
        if self.endpoint.custom_url and not cloud:  # Anthropic has dropped it; compatible servers take it
            return body | self.options(temperature="temperature")
        return body | self.options()

    def _mark_long_step(self, last: list[Json]) -> None:
        """After many calls or much mail, the previous request's entry is out of the last mark's reach."""
        blocks = [block for entry in last if isinstance(entry, dict) for block in entry["content"]]
        if len(last) == 2 and len(blocks) >= _LOOK_BACK and last[-1]["role"] == "user":
            next(block for block in blocks if "thinking" not in block["type"]).update(self._mark)

    def _accepted_messages(self, messages: list[Message]) -> Iterator[Message]:
        """The skills before a task get a block and a mark of their own, since siblings share them."""
        first = messages[0] if messages and messages[0] is self.request.messages[0] else None
        if isinstance(first, User) and first.content.startswith(Briefing.header):
            skills, heading, task = first.content.partition(Briefing.task_heading)
            if heading:
                self._skills = User(skills)
                messages = [self._skills, User(heading + task, first.images), *messages[1:]]
        return super()._accepted_messages(messages)

    def encode_messages(self, history: Iterable[Message]) -> list[Json]:
        messages: list[Json] = []
        for message in history:
            role = "assistant" if isinstance(message, Assistant) else "user"
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            blocks = messages[-1]["content"]
            match message:
                case User(content) if message is self._skills:
                    blocks.append({"type": "text", "text": content, **self._mark})
                case User(content, images):
                    blocks += _blocks(content, images)
                case ToolResult():
                    blocks.append(_tool_result(message))
                case Assistant():
                    blocks += self.encode_assistant(message)
        return messages

    def encode_plain(self, message: Assistant) -> list[Json]:
        text: list[Json] = [{"type": "text", "text": message.content}] if message.content.strip() else []
        return text + [_tool_use(call) for call in message.calls]

    def read(self, event: Json) -> str:
        match event.get("type"):
            case "content_block_delta":
                delta = event["delta"]
                if field := _DELTA_FIELDS.get(delta["type"]):
                    piece: str = delta[field]
                    self._pieces[event["index"]][field].append(piece)
                    self.written += len(piece)
                    return piece if field == "text" else ""
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                return str(block.get("text") or "")
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "message_delta":
                self._read_usage(event.get("usage"))
                reason = event["delta"].get("stop_reason")
                if reason == "schema_enforcement_failed":
                    raise StreamError("the answer did not match the tools' schemas")
                if reason:
                    self.stop = _STOPS.get(reason, "end")
                if details := event["delta"].get("stop_details"):
                    self.stop_details = ": ".join(filter(None, map(details.get, ("category", "explanation"))))
        return ""

    def _read_usage(self, usage: Json | None) -> None:
        self._counts |= {field: value for field, value in (usage or {}).items() if value}  # running totals
        read = token_count(self._counts, "cache_read_input_tokens")
        written = token_count(self._counts, "cache_creation_input_tokens")
        fresh = token_count(self._counts, "input_tokens")
        self.usage = Usage(fresh + read + written, token_count(self._counts, "output_tokens"), read, written)

    def answer(self) -> Assistant:
        text, calls, encoded = "", [], []
        for index, block in self._blocks.items():
            streamed = {field: "".join(pieces) for field, pieces in self._pieces[index].items()}
            arguments = streamed.pop("partial_json", "") or block.get("input")
            block |= {field: (block.get(field) or "") + rest for field, rest in streamed.items()}
            if block["type"] == "tool_use":
                calls.append(self.new_call(block.get("id"), block.get("name"), arguments))
                block |= _tool_use(calls[-1])
            elif block["type"] == "text":
                text += block["text"]
                if not block["text"].strip():  # the API sends blank text but rejects it
                    continue
            encoded.append(block)
        # The API also rejects a message that ends in thinking.
        while encoded and encoded[-1]["type"] in ("thinking", "redacted_thinking"):
            encoded.pop()
        return self.assistant(text, calls, encoded)


def _tool_use(call: ToolCall) -> Json:
    arguments = base.parse_object(call.arguments) or {}
    return {"type": "tool_use", "id": call.id, "name": base.valid_name(call), "input": arguments}


def _tool_result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.id, "content": result.content}
    if not result.images:
        return block | {"is_error": True} if result.is_error else block
    # The API takes only text in a result that is marked as an error, so here the text has to say it.
    text = f"The call failed: {result.content}" if result.is_error else result.content
    return block | {"content": _blocks(text, result.images)}


def _blocks(text: str, images: tuple[Image, ...]) -> list[Json]:
    sources = ({"type": "base64", "media_type": i.media_type, "data": i.data} for i in images)
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]
