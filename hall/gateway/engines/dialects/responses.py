"""OpenAI's Responses API, used without its server-side state."""

import re
from collections.abc import Iterable

from hall.gateway.engines.dialects import base
from hall.gateway.engines.dialects.base import ApiCall, Json, StreamError, token_count
from raider_worker.protocol.conversation import Assistant, Message, ToolCall, ToolResult, Usage, User
from raider_worker.protocol.model import Endpoint, ModelRequest

# A model without reasoning refuses a request for it. OpenAI sends it unasked, but not every proxy does.
_REASONING_MODEL = re.compile(r"\b(o\d|gpt-[5-9]|codex)(?!.*-chat)")


class Responses(ApiCall):
    path = "/responses"

    def __init__(self, endpoint: Endpoint, request: ModelRequest) -> None:
        super().__init__(endpoint, request)
        self._items: list[Json] = []

    def body(self) -> Json:
        request = self.request
        body: Json = {
            "model": self.served_model,
            "stream": True,
            "store": False,
            "input": self.history(),
            **self.options(temperature="temperature", response_size="max_output_tokens"),
        }
        if not self.predates("2025-08"):
            body["prompt_cache_key"] = self.cache_key()
        if _REASONING_MODEL.search(self.known_model):
            body["include"] = ["reasoning.encrypted_content"]
        if request.system.strip():
            body["instructions"] = request.system
        if request.tools:
            # Strict mode would make every optional parameter a required one.
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.input_schema,
                    "strict": False,
                }
                for tool in self.tools()
            ]
        if self.effort:
            body["reasoning"] = {"effort": self.effort}
        return body

    def encode_messages(self, history: Iterable[Message]) -> list[Json]:
        items: list[Json] = []
        for message in history:
            match message:
                case User():
                    items.append({"role": "user", "content": _content(message)})
                case ToolResult():
                    items.append(_function_output(message))
                case Assistant():
                    items += self.encode_assistant(message)
        return items

    def encode_plain(self, message: Assistant) -> list[Json]:
        text: list[Json] = [{"type": "message", "role": "assistant", "content": message.content}]
        return (text if message.content.strip() else []) + [_function_call(call) for call in message.calls]

    def read(self, event: Json) -> str:
        match kind := event.get("type", ""):
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed":
                self._finish(event["response"])
                self.stop = "end"
            case "response.incomplete":
                self._finish(event["response"])
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                is_filtered = reason == "content_filter"
                self.stop, self.stop_details = ("refusal", base.FILTERED) if is_filtered else ("length", "")
            case "response.failed":
                self._finish(event["response"])
                raise StreamError(event["response"].get("error"))
            case "error":
                raise StreamError(event)
            case _ if kind.endswith(".delta"):
                piece: str = event["delta"]
                self.written += len(piece)
                if kind in ("response.output_text.delta", "response.refusal.delta"):
                    return piece
        return ""

    def _finish(self, response: Json) -> None:
        if len(output := response.get("output") or []) > len(self._items):  # some items had no `done` event
            self._items = output
        if usage := response.get("usage"):
            cache = usage.get("input_tokens_details")
            self.usage = Usage(
                token_count(usage, "input_tokens"),
                token_count(usage, "output_tokens"),
                token_count(cache, "cached_tokens"),
                token_count(cache, "cache_write_tokens"),
            )

    def answer(self) -> Assistant:
        texts, calls, encoded = [], [], self._items
        for item in encoded:
            if item["type"] == "function_call":
                calls.append(self.new_call(item.get("call_id"), item.get("name"), item.get("arguments")))
                item |= _function_call(calls[-1])
            elif item["type"] == "message":
                parts = item.get("content") or []
                texts.append("".join(part.get("text") or part.get("refusal") or "" for part in parts))
                if refusal := "".join(part.get("refusal") or "" for part in parts):
                    self.stop, self.stop_details = "refusal", refusal
        while encoded and encoded[-1]["type"] == "reasoning":  # the API rejects it if nothing follows
            encoded.pop()
        return self.assistant("\n\n".join(filter(None, texts)), calls, encoded)


def _function_call(call: ToolCall) -> Json:
    name, arguments = base.valid_name(call), base.valid_arguments(call)
    return {"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments}


def _function_output(result: ToolResult) -> Json:
    return {"type": "function_call_output", "call_id": result.id, "output": _content(result)}


def _content(message: User | ToolResult) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": image.url} for image in message.images]
    return [{"type": "input_text", "text": message.content}, *images] if images else message.content
