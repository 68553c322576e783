"""The Chat Completions API of OpenAI and compatible servers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from hall.gateway.engines.dialects import base
from hall.gateway.engines.dialects.base import ApiCall, Json, StreamError, token_count
from hall.gateway.engines.dialects.chat_tool_calls import CallJoiner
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
from raider_worker.protocol.providers import PROVIDERS

_STOPS: dict[str, StopReason] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_MISTRAL = re.compile("[sx]tral")
_REASONING_FIELDS = {"text": "text", "reasoning.text": "text", "reasoning.summary": "summary"}
_FAILURES = ("error", "abort", "insufficient_system_resource")

# Only known extras go back: some servers stream fields that they reject in a request.
_TEXT_EXTRAS = ("reasoning_content", "reasoning")
_WHOLE_EXTRAS = ("extra_content", "thought_signature")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(ApiCall):
    path = "/chat/completions"

    def __init__(self, endpoint: Endpoint, request: ModelRequest) -> None:
        super().__init__(endpoint, request)
        # Mistral's rules are in its models' templates, so they hold on whichever server runs one.
        self._mistral_model = endpoint.engine == "mistral" or bool(_MISTRAL.search(request.model.lower()))
        if self._mistral_model:
            self.call_id = re.compile(r"[a-zA-Z0-9]{9}")
        self._text: list[str] = []
        self._thinking: list[Json] = []
        self._text_extras: defaultdict[str, list[str]] = defaultdict(list)
        self._extras: Json = {}
        self._details: list[Json] = []
        self._calls = CallJoiner()
        self._refused = False

    def body(self) -> Json:
        request, engine = self.request, self.endpoint.engine
        is_old = self.predates("2024-09")
        openai = (engine == "openai" and not self.endpoint.custom_url) or (engine == "azure" and not is_old)
        system = [{"role": "system", "content": request.system}] if request.system.strip() else []
        body: Json = {
            "model": self.served_model,
            "stream": True,
            "messages": [*system, *self.history()],
            **self.options(
                temperature="temperature",
                response_size="max_completion_tokens" if openai else "max_tokens",
                seed="random_seed" if engine == "mistral" else "seed",
            ),
        }
        if self.effort:
            body["reasoning_effort"] = self.effort
        if engine != "mistral" and not is_old:  # Mistral sends its usage unasked
            body["stream_options"] = {"include_usage": True}
        # Everywhere else caching is automatic.
        if self.endpoint.url == PROVIDERS["openai"].url:
            body["prompt_cache_key"] = self.cache_key()
        elif engine == "openrouter" and request.model.startswith("anthropic/"):
            body["cache_control"] = {"type": "ephemeral"}
        if request.tools:
            functions = (
                {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
                for tool in self.tools()
            )
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        return body

    def encode_messages(self, history: Iterable[Message]) -> list[Json]:
        messages: list[Json] = []
        for _, neighbours in groupby(history, type):
            images: list[Json] = []
            for message in neighbours:
                match message:
                    case User(content, attached):
                        self._add_user(messages, _parts(content, attached) if attached else content)
                    case ToolResult(call_id, content):
                        messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
                        images += _images(message)
                    case Assistant():
                        messages += map(self._with_required_extras, self.encode_assistant(message))
            if images:  # tool messages hold only text, and those of one step must be adjacent
                self._add_user(messages, images)
        return messages

    def _add_user(self, messages: list[Json], content: str | list[Json]) -> None:
        previous = messages[-1] if messages else {}
        if previous.get("role") != "user":
            if previous.get("role") == "tool" and self._mistral_model:
                messages.append({"role": "assistant", "content": "I have the results."})
            messages.append({"role": "user", "content": content})
        elif isinstance(previous["content"], str) and isinstance(content, str):
            previous["content"] += f"\n\n{content}"  # many chat templates need alternating roles
        else:
            previous["content"] = [*_parts(previous["content"]), *_parts(content)]

    def _with_required_extras(self, message: Json) -> Json:
        """DeepSeek and Gemini reject tool calls without reasoning, such as those of another model."""
        if calls := message.get("tool_calls"):
            if self.endpoint.engine == "deepseek":
                message.setdefault("reasoning_content", "")
            elif self.endpoint.engine == "gemini":
                calls[0].setdefault("extra_content", _UNSIGNED)
        return message

    def encode_plain(self, message: Assistant) -> list[Json]:
        return [_assistant(message.content, [_tool_call(call, {}) for call in message.calls])]

    def read(self, event: Json) -> str:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._read_usage(usage)
        self.fingerprint = event.get("system_fingerprint") or self.fingerprint
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        text = self._read_delta(choice.get("delta") or {})
        if reason := choice.get("finish_reason"):
            if reason in _FAILURES:
                raise StreamError(choice.get("error") or f"finish reason {reason}")
            self.stop = "refusal" if self._refused else _STOPS.get(reason, "end")
            if self.stop == "refusal":
                self.stop_details = "".join(self._text) if self._refused else base.FILTERED
        return text

    def _read_usage(self, usage: Json) -> None:
        cache, prompt = usage.get("prompt_tokens_details"), token_count(usage, "prompt_tokens")
        self.usage = Usage(
            prompt,
            # Gemini counts thinking, which it bills as output, in the total alone.
            max(token_count(usage, "completion_tokens"), token_count(usage, "total_tokens") - prompt),
            token_count(cache, "cached_tokens") or token_count(usage, "prompt_cache_hit_tokens"),
            token_count(cache, "cache_write_tokens"),
        )

    def _read_delta(self, delta: Json) -> str:
        for fragment in delta.get("tool_calls") or ():
            self.written += self._calls.add(fragment)
        for field in _TEXT_EXTRAS:
            if isinstance(piece := delta.get(field), str):
                self._text_extras[field].append(piece)
                self.written += len(piece)
        self._extras |= {field: delta[field] for field in _WHOLE_EXTRAS if delta.get(field)}
        self._details += delta.get("reasoning_details") or ()
        self._refused |= bool(delta.get("refusal"))

        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):  # Mistral's reasoning models
            self._thinking += [piece for part in content for piece in part.get("thinking") or ()]
            content = "".join(part.get("text") or "" for part in content)
        self._text.append(content)
        self.written += len(content)
        return str(content)

    def answer(self) -> Assistant:
        text, calls, sent = "".join(self._text), [], []
        for partial in self._calls.partial_calls():
            calls.append(self.new_call(partial.id, partial.name, partial.arguments))
            extras = {field: value for field, value in partial.fields.items() if field in _WHOLE_EXTRAS}
            sent.append(_tool_call(calls[-1], extras))
        message = _assistant(text, sent) | self._extras
        message |= {field: "".join(pieces) for field, pieces in self._text_extras.items()}
        if self._details:
            message["reasoning_details"] = _join_reasoning(self._details)
        if self._thinking:
            message["content"] = [{"type": "thinking", "thinking": _join_reasoning(self._thinking)}]
            message["content"] += [{"type": "text", "text": text}] if text else []
        return self.assistant(text, calls, [message])


def _images(result: ToolResult) -> list[Json]:
    label = f"From the result of tool call {result.id}, not from the user:"
    return _parts(label, result.images) if result.images else []


def _parts(content: str | list[Json], images: tuple[Image, ...] = ()) -> list[Json]:
    text = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*text, *({"type": "image_url", "image_url": {"url": image.url}} for image in images)]


def _assistant(text: str, calls: list[Json]) -> Json:
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


def _tool_call(call: ToolCall, extras: Json) -> Json:
    function = {"name": base.valid_name(call), "arguments": base.valid_arguments(call)}
    return {"id": call.id, "type": "function", "function": function, **extras}


def _join_reasoning(fragments: list[Json]) -> list[Json]:
    """Reasoning blocks from their fragments: a block's text comes in pieces, and its signature last."""
    blocks: list[tuple[Json, str, list[str]]] = []
    previous = None
    for fragment in fragments:
        field = _REASONING_FIELDS.get(fragment["type"])
        position = (fragment["type"], fragment.get("index"))
        if field and position == previous:
            blocks[-1][0].update({name: value for name, value in fragment.items() if value})
        else:
            blocks.append((dict(fragment), field or "", []))
        if field:
            blocks[-1][2].append(fragment.get(field) or "")
        previous = position
    return [block | {field: "".join(pieces)} if field else block for block, field, pieces in blocks]
