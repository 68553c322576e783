"""Makes what an outside program reports safe to store and show: bounded, and free of keys."""

import json
import re
from typing import Any

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.redaction import REDACTED, SecretFingerprint, redact
from raider_worker.protocol.tool_calls import Result
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.launch import Json
from raider_worker.tools.terminal_codes import strip_terminal_codes

MAX_TEXT = 100_000  # characters of one result, or of one text among a call's arguments
MAX_ARGUMENTS = 1_000_000
CUT = "\n[The Hall has cut off the rest.]"

_MAX_DEPTH = 30
_MAX_ITEMS = 200  # of a plan, and of a result's content
_LOOPBACK_TOKEN = re.compile(r"hall-[0-9a-f]{48}")  # it stands in for the key, and commands inherit it
_FENCED = re.compile(r"(`{3,})\w*\n(.*?)\n?\1\s*", re.DOTALL)

Secrets = tuple[SecretFingerprint, ...]


def without_secrets(text: str, secrets: Secrets) -> str:
    return _LOOPBACK_TOKEN.sub(REDACTED, redact(text, secrets))


def clean(text: str, secrets: Secrets, limit: int = MAX_TEXT) -> str:
    text = without_secrets(well_formed(text[: 2 * limit]), secrets)  # a key must not be cut in two first
    return text if len(text) <= limit else text[:limit] + CUT


def tool_name(name: str) -> str:
    """A name that every provider accepts, since our own loop may continue the session."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name[:64]) or "other"


def clean_arguments(arguments: Json, secrets: Secrets) -> Json:
    def walk(value: Any, depth: int) -> Any:
        if isinstance(value, dict | list) and depth == _MAX_DEPTH:
            return CUT.strip()
        if isinstance(value, dict):
            return {clean(key, secrets): walk(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, depth + 1) for item in value]
        return clean(value, secrets) if isinstance(value, str) else value

    cleaned: Json = walk(arguments, 0)
    text = json.dumps(cleaned, ensure_ascii=False)
    return cleaned if len(text) <= MAX_ARGUMENTS else {"arguments": clean(text, ())}


def result_of(call: ProgramCall, secrets: Secrets) -> Result:
    texts, edits = [], []
    for item in call.content[:_MAX_ITEMS]:
        match item:
            case {"type": "content", "content": block}:
                texts.append(_unfenced(text_of(block)))
            case {"type": "diff", "newText": str(new)}:
                old = item.get("oldText") if isinstance(item.get("oldText"), str) else ""
                edits.append((old or "", new))
    text = "\n".join(texts) or call.printed or _output_text(call.output)
    if sum(len(old) + len(new) for old, new in edits) > MAX_TEXT:
        edits = []
    return Result(
        clean(strip_terminal_codes(text[: 2 * MAX_TEXT]), secrets) or "(no output)",
        is_error=call.status == "failed",
        edited_lines=tuple((clean(old, secrets), clean(new, secrets)) for old, new in edits),
    )


def text_of(block: object) -> str:
    """A content block as text. Any other kind is only named."""
    match block:
        case {"text": str(text)} | {"resource": {"text": str(text)}} | {"uri": str(text)}:
            return text
        case {"type": "image" | "audio" as kind}:
            return f"[{kind}]"
    return ""


def todos_of(entries: list[Any]) -> list[Json]:
    """A plan's entries, as todo_write takes them."""
    started = ("in_progress", "completed")
    return [
        {"content": one["content"], "status": one["status"] if one.get("status") in started else "pending"}
        for one in entries[:_MAX_ITEMS]
        if isinstance(one, dict) and isinstance(one.get("content"), str)
    ]


def _unfenced(text: str) -> str:
    """Programs wrap a tool's output in a code fence, for editors that render Markdown."""
    found = _FENCED.fullmatch(text) if len(text) <= 2 * MAX_TEXT else None
    return found[2] if found and f"\n{found[1]}" not in found[2] else text


def _output_text(output: Any) -> str:
    match output:
        case None:
            return ""
        case str(text) | {"formatted_output": str(text)} | {"output": str(text)}:
            return text
    return json.dumps(clean_arguments({"": output}, ()).popitem()[1], ensure_ascii=False)
