"""The XML-like elements that wrap untrusted text in a prompt.

A model does not decode entities, so the text is left unchanged, code included. Only a tag that could open or
close one of our own elements is escaped.
"""

import html
import re
from functools import cache

# No framed text may forge one of these. Add the name of a new element here.
ELEMENTS = (
    "agent-environment",
    "agent-limit",
    "agent-message",
    "agent-permissions",
    "attachment",
    "changes-undone",
    "command-args",
    "command-message",
    "command-name",
    "earlier-work",
    "hook-context",
    "hook-feedback",
    "mcp-instructions",
    "outside-text",
    "project-instructions",
    "skill",
    "task-notification",
    "tool_use_error",
    "worktree",
)


def element(name: str, text: str, /, **attributes: str) -> str:
    """`text` between tags that have lines of their own."""
    return f"<{name}{_attributes(attributes)}>\n{escape(text, name)}\n</{name}>"


def empty_element(name: str, /, **attributes: str) -> str:
    return f"<{name}{_attributes(attributes)}/>"


def escape(text: str, *nearby: str) -> str:
    """`nearby` names the elements that are ours only where this text goes, such as `summary`."""
    return _tags(nearby).sub(lambda tag: html.escape(tag[0]), text)


def unescape(text: str, *nearby: str) -> str:
    """For showing framed text to a person. Older journals have every `&`, `<` and `>` escaped."""
    if html.escape(plain := html.unescape(text), quote=False) == text:
        return plain
    names = "|".join((*ELEMENTS, *nearby))
    return re.sub(rf"(?i)&lt;[\s/]*+(?:{names})\b(?:[\s/]*+&gt;)?", lambda tag: html.unescape(tag[0]), text)


def _attributes(values: dict[str, str]) -> str:
    entities = str.maketrans({'"': "&quot;", "<": "&lt;", ">": "&gt;", "\n": "&#10;"})
    return "".join(f' {name}="{value.translate(entities)}"' for name, value in values.items())


@cache
def _tags(nearby: tuple[str, ...]) -> re.Pattern[str]:
    """A name that is a plain word opens only in a tag's exact form: `Vec<Result>` and `i<usage` are code."""
    names = (*ELEMENTS, *nearby)
    compounds = "|".join(name for name in names if not name.isalpha())
    words = "|".join(name for name in names if name.isalpha())
    closing = rf"\s*+/\s*+(?i:{compounds}|{words})"
    opening = rf"\s*+(?i:{compounds})|(?:{words})(?=\s*+(?:/?>|\Z)|\s++[\w:-]++\s*+=(?!=))"
    return re.compile(rf"<(?:{closing}|{opening})(?![\w-])(?:\s*+/?>)?")
