"""The Responses API as Codex uses it: tools and instructions are input items, and tools have namespaces.

A script names a tool `NAMESPACE.TOOL`. The tool `exec` takes JavaScript, given as `{"source": ...}`.
"""

import json

from tests.support.model import responses
from tests.support.model.exchange import Part, call_part, mixed

NAME, PING, frame = responses.NAME, responses.PING, responses.frame
error_body, error_event = responses.error_body, responses.error_event


def parse(body):
    system, tools, parts = [body.get("instructions", "")], list(body.get("tools", [])), []
    for item in body["input"]:
        match item["type"]:
            case "additional_tools":
                tools += item["tools"]
            case "message" if item["role"] == "developer":
                system.append(_text(item["content"]))
            case "message":
                parts.append(Part(item["role"], _text(item["content"])))
            case "function_call":
                parts.append(call_part(item["call_id"], item["name"], json.loads(item["arguments"])))
            case "custom_tool_call":
                parts.append(call_part(item["call_id"], item["name"], {"source": item["input"]}))
            case _:
                parts.append(Part("result", _text(item["output"]), item["call_id"]))
    return "\n".join(system), list(dict.fromkeys(_names(tools))), parts


def _text(content):
    if isinstance(content, str):
        return content
    return mixed(content, content[0]["type"], None)[0]


def _names(tools):
    for tool in tools:
        if tool["type"] == "namespace":
            yield from (f"{tool['name']}.{name}" for name in _names(tool["tools"]))
        else:
            yield tool.get("name", tool["type"])


def events(answer):
    body, ending = responses.events(answer)
    body = [event for event in body if event["type"] in ("response.created", "response.output_item.done")]
    for item in (event["item"] for event in body[1:]):
        if item["type"] == "function_call":
            item["namespace"], item["name"] = item["name"].split(".")
            if item["name"] == "exec":
                item |= {"type": "custom_tool_call", "input": json.loads(item.pop("arguments"))["source"]}
    response = ending[0]["response"]
    response["id"] = "resp_1"
    if usage := response["usage"]:
        usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
    return body, ending
