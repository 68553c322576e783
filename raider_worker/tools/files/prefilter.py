"""Turns a grep pattern into one for ripgrep that matches the bytes of at least the same files.

So the two need not agree on syntax, Unicode, line endings or broken UTF-8. What ripgrep lacks, such as a
lookaround, is left out, which only lets more files through.
"""

import regex

_TOKEN = regex.compile(
    r"""(?P<repeat> [*+?] | \{\d+(?:,\d*)?\} ) [?+]?
    | (?P<lookaround> \(\?<?[=!] )
    | (?P<group> \( (?: \?[:>] | \?P?<\w+> | (?![?*]) ) )
    | (?P<position> [$^] | \\[AbBZzmM] )
    | (?P<set> \. | \\[dDsSwWtnrfv] | \\x[0-9a-fA-F]{2} | \\[pP]\{\w+\}
        | \[ \^?+ \]?+ (?: \[:\w+:\] | \\. | [^][\\] )*+ \] )
    | \\ (?P<literal> [^0-9A-Za-z] ) | (?P<literal> [^\\[()|{] | \{(?=\}|\Z) )
    | (?P<other> [)|] )""",
    regex.VERBOSE | regex.DOTALL,
)
_ASCII = "".join(map(chr, range(128)))
_FOLD_TO_ASCII = "\u0130\u0131\u017f\u212a"
_NOT_ASCII = r"[\x80-\xff][\x80-\xbf]{0,3}"
_LINE_START = r"(?:^|\r|\xef\xbb\xbf)"
_LINE_END = r"(?:$|\r)"


def prefilter(pattern: str, *, ignore_case: bool, multiline: bool) -> str | None:
    """`pattern` must be valid. None if it has syntax that is not known here, such as a backreference."""
    if pattern.startswith("(?i)"):
        pattern, ignore_case = pattern.removeprefix("(?i)"), True
    tokens = list(_TOKEN.finditer(pattern))
    if sum(len(token[0]) for token in tokens) < len(pattern):
        return None
    parts: list[str] = []
    opened: list[tuple[int, bool]] = []  # each group's place in `parts`, and whether it is a lookaround
    for at, token in enumerate(tokens):
        if token["repeat"]:
            parts.append(token["repeat"])
        elif token["group"] or token["lookaround"]:
            opened.append((len(parts), bool(token["lookaround"])))
            parts.append("(?:")
        elif token[0] == ")":
            start, is_lookaround = opened.pop()
            parts[start:] = ["(?:)"] if is_lookaround else [*parts[start:], ")"]
        elif token[0] == "|":
            parts.append("|")
        elif token["position"]:
            parts.append("(?:)" if multiline or opened else _position(tokens, at, ignore_case))
        else:
            parts.append(_character(token, ignore_case, multiline))
    return f"(?-u){''.join(parts)}"


def _position(tokens: list["regex.Match[str]"], at: int, ignore_case: bool) -> str:
    """Keeps the usual anchors, without which `^name` or `\\bname\\b` would let many files through."""
    before = tokens[at - 1][0] if at else "|"
    this, after, then = [*(token[0] for token in tokens[at : at + 3]), "|", "|"][:3]
    if this == "^" and before == "|":
        return _LINE_START
    if this == "$" and after == "|":
        return _LINE_END
    beside = [before] if then[0] in "*?{" else [before, after]
    if this == r"\b" and not ignore_case and any(text.isascii() and text.isalnum() for text in beside):
        return r"(?:\b)"
    return "(?:)"


def _character(token: "regex.Match[str]", ignore_case: bool, multiline: bool) -> str:
    """Asks `regex` which ASCII characters the token matches. A set may also match any other character."""
    literal = token["literal"] or ""
    if literal and literal.isprintable() and not ignore_case:
        return f"(?:{_escaped(literal)})"
    is_ascii = bool(literal) and literal.isascii()
    flags = regex.DOTALL | regex.IGNORECASE * ignore_case
    found = regex.findall(token[0], _ASCII + _FOLD_TO_ASCII * is_ascii, flags)
    single = "".join(each for each in found if each.isascii() and each != "\n")
    choices = [f"[{_escaped(single)}]"] if single else []
    choices += [_escaped(each) for each in found if not each.isascii()] if is_ascii else [_NOT_ASCII]
    if multiline and "\n" in found:
        choices.append(r"\r\n?|\n")
    return f"(?:{'|'.join(choices)})"


def _escaped(text: str) -> str:
    return "".join(rf"\x{byte:02x}" for byte in text.encode())
