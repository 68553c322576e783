"""Splits frontmatter into one section for each key.

A YAML parser cannot do this. Published descriptions hold `: ` and ` #`, and run on over unindented
lines whose `user: "…"` examples look like keys, sometimes validly so. A prose value therefore runs to
its last line that can only be prose, and never past the next known key outside an `<example>`.
"""

import re
from dataclasses import dataclass

PROSE_KEYS = ("description", "when_to_use", "argument-hint")
AGENT_KEYS = (
    *("name", "description", "tools", "disallowedTools", "model", "engine", "skills", "briefing"),
    *("briefing.skills", "maxTurns", "background", "isolation", "permissionMode", "resources", "checkout"),
    *("effort", "hooks", "mcpServers", "initialPrompt", "defaultModel", "runner"),
)
SKILL_KEYS = (
    *("name", *PROSE_KEYS, "arguments", "disable-model-invocation", "user-invocable", "allowed-tools"),
    *("disallowedTools", "model", "effort", "hooks", "paths", "shell"),
)
DESCRIPTIVE_KEYS = (
    "version",
    "license",
    "author",
    "metadata",
    "tags",
    "compatibility",
)  # no program uses them
_SPEAKERS = frozenset({"user", "assistant", "human", "ai", "claude", "commentary", "example"})
_KEY = re.compile(r"""(\s*)(["']?)([^\W\d][\w.-]*|<<)\2[ \t]*:(.*)""")
_WHOLE_VALUE = re.compile(r"""[^|>\[{&#"'].*|".*"|'.*'|\[.*]""")
_COMMENT = re.compile(r"#|\s*#(\s|$)")


def _fold(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")


_KNOWN = {_fold(key): key for key in (*AGENT_KEYS, *SKILL_KEYS, *DESCRIPTIVE_KEYS, "color", "memory")}


def canonical_key(key: str) -> str:
    return _KNOWN.get(_fold(key), key)


def is_blank_or_comment(line: str) -> bool:
    return not line.strip() or bool(_COMMENT.match(line))


@dataclass(slots=True)
class Section:
    key: str
    line: int
    lines: list[str]  # the text after the colon, then the lines below, unchanged


def split_sections(lines: list[str], first_line: int) -> list[Section]:
    """Lines above the first key belong to no section."""
    keys = [_KEY.match(line) for line in lines]
    top_level_keys = {key[3] for key in keys if key and not key[1]}
    sections: list[Section] = []
    index = 0
    while index < len(lines):
        key, end = keys[index], index + 1
        if key and _starts_section(key, sections[-1] if sections else None, top_level_keys):
            name = canonical_key(key[3])
            if name in PROSE_KEYS:
                end = _prose_end(lines, keys, index, top_level_keys)
            sections.append(Section(name, first_line + index, [key[4].strip(), *lines[index + 1 : end]]))
        elif sections:
            sections[-1].lines.append(lines[index])
        index = end
    return sections


def _starts_section(key: re.Match[str], above: Section | None, top_level_keys: set[str]) -> bool:
    if not key[1]:
        return _fold(key[3]) in _KNOWN or not key[4][:1].strip()
    if above is None:
        return True
    # A key indented by mistake: nothing can be nested under a value that is already there.
    has_value = _WHOLE_VALUE.fullmatch(above.lines[0]) is not None
    return has_value and len(above.lines) == 1 and key[3] in AGENT_KEYS and key[3] not in top_level_keys


def _prose_end(
    lines: list[str], keys: list[re.Match[str] | None], start: int, top_level_keys: set[str]
) -> int:
    end = start + 1
    example_until = _example_end(lines, start)
    for index in range(start + 1, len(lines)):
        line, key = lines[index], keys[index]
        if index > example_until:
            if key and not key[1] and _ends_prose(key, lines[index + 1 : index + 2], top_level_keys):
                break
            is_reply = key and key[4].lstrip().startswith('"') and lines[index - 1].startswith("user:")
            if is_blank_or_comment(line) or line[0].isspace() or (key and _may_be_key(key) and not is_reply):
                continue
        end = index + 1
        if index >= example_until:
            example_until = _example_end(lines, index)
    return end


def _example_end(lines: list[str], start: int) -> int:
    """The line that closes an `<example>` left open on line `start`, else `start`."""
    if lines[start].rfind("<example") > lines[start].rfind("</example>"):
        for index in range(start + 1, len(lines)):
            if "</example>" in lines[index]:
                return index
            if "<example" in lines[index]:
                break
    return start


def _ends_prose(key: re.Match[str], below: list[str], top_level_keys: set[str]) -> bool:
    name = canonical_key(key[3])
    if _fold(name) in _KNOWN:
        # `Tools: Read, Grep` is a key, unless there is a `tools:` too; `Background: the user…` is prose.
        is_names = all(len(item.split()) <= 1 for item in key[4].split(","))
        return not key[3][0].isupper() or (is_names and name not in top_level_keys)
    opens_block = key[4].strip()[:1] in ("", "|", ">") and "".join(below).startswith((" ", "\t", "- "))
    return _may_be_key(key) and (opens_block or key[4].rstrip().endswith(("[", "{")))


def _may_be_key(key: re.Match[str]) -> bool:
    name, rest = key[3], key[4]
    if name in ("agent", "context"):  # keys of a skill when they hold one word, else parts of an example
        return len(rest.split()) <= 1
    return not name[0].isupper() and name not in _SPEAKERS and not rest[:1].strip()
