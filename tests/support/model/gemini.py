"""Gemini's own API, which Gemini CLI speaks."""

import json
import re

from tests.support.model import chat
from tests.support.model.exchange import Part, call_part

NAME, PING, frame = "gemini", chat.PING, chat.frame
PATH = re.compile(r"/v1beta/models/(?P<model>[^:]+):(?:(?P<stream>streamG)|g)enerateContent")


def parse(body):
    system = "\n".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", []))
    tools = [each["name"] for tool in body.get("tools", []) for each in tool["functionDeclarations"]]
    return system, tools, [_part(turn["role"], part) for turn in body["contents"] for part in turn["parts"]]


def _part(role, part):
    if call := part.get("functionCall"):
        return call_part(call["id"], call["name"], call["args"])
    if result := part.get("functionResponse"):
        return Part("result", "\n".join(map(str, result["response"].values())), result["id"])
    return Part("user" if role == "user" else "assistant", part["text"])


def error_body(status, message, code):
    return {"error": {"code": status, "message": message, "status": code}}


def events(answer):
    tokens = answer.reply.tokens
    parts = [{"text": answer.reply.text}] if answer.reply.text else []
    for call_id, name, arguments in answer.calls:
        call = {"id": call_id, "name": name, "args": json.loads(arguments)}
        parts.append({"functionCall": call, "thoughtSignature": answer.signature})
    usage = {"promptTokenCount": tokens.input_tokens, "candidatesTokenCount": tokens.output_tokens}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return [], [{"candidates": [candidate], "usageMetadata": usage}]
