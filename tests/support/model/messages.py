"""Anthropic's Messages API."""

import json
import re

from tests.support.model.exchange import (
    Part,
    call_part,
    check_tools,
    halves,
    image,
    mixed,
    only,
    require,
    tool_name,
)

NAME = "messages"
PING = 'event: ping\ndata: {"type": "ping"}\n\n'
FIELDS = (
    "model max_tokens messages system tools tool_choice stream cache_control thinking output_config "
    "metadata top_p top_k"
)
STOPS = {"length": "max_tokens", "pause": "pause_turn", "end": "end_turn", "tools": "tool_use"}
OUTPUT_LIMITS = {"claude-haiku-4-5": 64_000, "claude-small": 8192}  # any other has 128,000
ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def parse(body):
    only(body, FIELDS, "request")
    require(body["max_tokens"] >= 0, "max_tokens must not be negative")
    limit = OUTPUT_LIMITS.get(body["model"], 128_000)
    require(
        body["max_tokens"] <= limit,
        f"max_tokens: {body['max_tokens']} > {limit}, which is the maximum allowed number of output tokens "
        f"for {body['model']}",
    )
    check_tools([tool["input_schema"] for tool in body.get("tools", [])])
    require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 cache_control marks are allowed")
    for tool in body.get("tools", []):
        only(tool, "name description input_schema cache_control", "tool")
        require(tool["input_schema"].get("type") == "object", "input_schema must be of type object")
    parts = []
    for message in body["messages"]:
        only(message, "role content", "message")
        require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']!r}")
        require(message["content"], "messages must have non-empty content")
        parts += [_part(message["role"], block) for block in _blocks(message["content"])]
        require(parts[-1].kind != "thinking", "the final block of a message cannot be thinking")
    system = "\n".join(_part("system", block).text for block in _blocks(body.get("system", [])))
    return system, [tool_name(tool["name"]) for tool in body.get("tools", [])], parts


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _part(role, block):
    match role, block["type"]:
        case _, "text":
            only(block, "type text cache_control citations", "text")
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            return Part(role, block["text"])
        case "assistant", "thinking":
            only(block, "type thinking signature", "thinking")
            return Part("thinking", block["thinking"], data=block["signature"])
        case "assistant", "tool_use":
            only(block, "type id name input cache_control caller", "tool_use")
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"invalid tool_use id {block['id']!r}")
            return call_part(block["id"], block["name"], block["input"])
        case "user", "image":
            return Part(role, images=(_image(block),))
        case "user", "tool_result":
            only(block, "type tool_use_id content is_error cache_control", "tool_result")
            require(block["content"] or not block.get("is_error"), "an error result cannot be empty")
            text, images = mixed(block["content"], "text", _image)
            require(not (images and block.get("is_error")), "an error result can hold only text")
            return Part("result", text, block["tool_use_id"], block.get("is_error", False), images)
    return require(False, f"unexpected {block['type']} block from {role}")


def _image(block):
    require((block["type"], block["source"]["type"]) == ("image", "base64"), "unexpected block in a result")
    return image(block["source"]["media_type"], block["source"]["data"])


def error_body(status, message, code):
    error = {"type": ERRORS.get(status, "api_error"), "message": message}
    return {"type": "error", "error": error | ({"details": {"error_code": code}} if code else {})}


def error_event(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


def frame(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


def events(answer):
    """The events before the stop reason, and those from it on."""
    reply, tokens = answer.reply, answer.reply.tokens
    usage = tokens and {
        "input_tokens": tokens.input_tokens - tokens.cache_read_tokens - tokens.cache_write_tokens,
        "cache_read_input_tokens": tokens.cache_read_tokens,
        "cache_creation_input_tokens": tokens.cache_write_tokens,
        "output_tokens": 1,
    }
    blocks = []
    if reply.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(reply.thinking)]
        deltas.append({"type": "signature_delta", "signature": answer.signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in answer.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(arguments)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))

    message = {"id": f"msg_{answer.signature}", "role": "assistant", "content": [], "usage": usage}
    body = [{"type": "message_start", "message": message}]
    for index, (block, deltas) in enumerate(blocks):
        body.append({"type": "content_block_start", "index": index, "content_block": block})
        body += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        body.append({"type": "content_block_stop", "index": index})
    stop = reply.stop or ("tools" if reply.calls else "end")
    total = tokens and {"input_tokens": None, "output_tokens": tokens.output_tokens}
    delta = {"stop_reason": STOPS.get(stop, stop), "stop_details": reply.stop_details}
    ending = {"type": "message_delta", "delta": delta, "usage": total}
    return body, [ending, {"type": "message_stop"}]
