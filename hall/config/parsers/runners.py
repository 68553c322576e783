"""Reads `runners`. No error here quotes a value of `env`, which may be a secret."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

from briefing import nearest
from briefing.values import as_text
from briefing.yamltext import NestedValueError, Value
from hall.config.parsers.variables import read_variables
from raider_worker.protocol.providers import PROVIDERS
from raider_worker.protocol.runners import KNOWN_RUNNERS, Auth, is_outside

RunnerFields = dict[str, Any]  # only those that are given, since layers are merged field by field


def read_runners(value: Value) -> dict[str, RunnerFields]:
    if not isinstance(value, dict):
        raise ValueError("expected a mapping of names to runners, each with a command")
    runners = {}
    for name, entry in value.items():
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name.lower()):
            raise NestedValueError("a runner's name is up to 64 letters, digits, `-` and `_`", (name,))
        if not is_outside(name.lower()):
            raise NestedValueError(f"{name} is built in and cannot be changed; pick another name", (name,))
        if not isinstance(entry, dict):
            raise NestedValueError(f"{name}: expected a mapping, such as {{command: [PROGRAM]}}", (name,))
        runners[name.lower()] = {key: _field(name, key, one) for key, one in entry.items() if one is not None}
    return runners


def _field(name: str, key: str, value: Value) -> Any:
    if key not in _READERS:
        guess = nearest(key, _READERS)
        hint = f"did you mean {guess}?" if guess else f"use {', '.join(_READERS)}"
        shown = re.split(r"[:=\s]", key)[0][:80]
        raise NestedValueError(f"{name}: {shown} is not a key of a runner; {hint}", (name, key))
    try:
        return _READERS[key](value)
    except ValueError as error:
        raise NestedValueError(f"{name}: {key}: {error}", (name, key)) from None


def _command(value: Value) -> tuple[str, ...]:
    words = shlex.split(value) if isinstance(value, str) else value
    if not isinstance(words, list) or not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError("expected a list of texts: the program, then its arguments")
    if not (words and words[0]):
        raise ValueError("it names no program")
    return tuple(map(str, words))


def _one_of(choices: Iterable[str]) -> Callable[[Value], str]:
    def read(value: Value) -> str:
        if (text := as_text(value).lower()) not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, found {text[:80]!r}")
        return text

    return read


def _megabytes(value: Value) -> int:
    if not re.fullmatch("[0-9]{1,7}", text := as_text(value)):
        raise ValueError(f"expected a whole number of megabytes, found {text[:80]!r}")
    return int(text)


def _seconds(value: Value) -> float:
    if not (re.fullmatch(r"[0-9]{1,7}(\.[0-9]+)?", text := as_text(value)) and float(text)):
        raise ValueError(f"expected a number of seconds above 0, found {text[:80]!r}")
    return float(text)


_READERS: Mapping[str, Callable[[Value], Any]] = {
    "command": _command,
    "env": read_variables,
    "profile": _one_of((*KNOWN_RUNNERS, "none")),
    "engine": _one_of([name for name in PROVIDERS if name != "script"]),
    "auth": _one_of(get_args(Auth)),
    "memory_mb": _megabytes,
    "hang_seconds": _seconds,
}
