"""The offline engine: a file of rules stands in for the model. docs/guides/script-engine.md gives the format.

An answer depends on the request alone. So one adapter serves a whole tree at once, and a conversation
that is replayed after a crash continues identically.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import anyio
import msgspec
import regex

from briefing import Briefing, ReadError, nearest
from briefing.files import read_text
from briefing.values import as_count, as_flag, as_list, as_text
from briefing.yamltext import MAX_BYTES, Document, Value, load_yaml
from hall.gateway.engines.adapter import Listener
from raider_worker.protocol.conversation import Assistant, Message, ToolCall, Usage
from raider_worker.protocol.errors import ConfigError
from raider_worker.protocol.model import BYTES_PER_TOKEN, Completion, Endpoint, EngineError, ModelRequest

_MAX_DELAY = 3600
_MATCH_SECONDS = 1  # a pattern runs in the Hall, where every agent waits for it
_PIECES = 32
_PLACEHOLDER = regex.compile(r"\{\{ *(\w+) *\}\}")

TextMatcher = str | regex.Pattern[str]
T = TypeVar("T")


@dataclass(frozen=True)
class RequestView:
    agent: str
    step: int
    after: frozenset[str]
    task: str
    last: str
    seen: str

    @classmethod
    def of(cls, request: ModelRequest) -> "RequestView":
        messages = request.messages
        answers = {at: message for at, message in enumerate(messages) if isinstance(message, Assistant)}
        latest = max(answers, default=-1)
        task = _inputs(messages[:1])
        return cls(
            agent=request.agent,
            step=len(answers) + 1,
            after=frozenset(call.name for call in answers[latest].calls) if answers else frozenset(),
            task=task.partition(Briefing.task_heading)[2] if task.startswith(Briefing.header) else task,
            last=_inputs(messages[latest + 1 :]),
            seen=_inputs(messages),
        )


def _inputs(messages: list[Message]) -> str:
    """Joins the inputs, except the notes that follow them, which a rule could match by chance."""
    texts = (message.content for message in messages if not isinstance(message, Assistant))
    preambles = ("<agent-environment>", "<agent-permissions>", "<project-instructions ", "<mcp-instructions ")
    return "\n".join(text for text in texts if not text.startswith(preambles))


@dataclass(frozen=True)
class Rule:
    line: int
    agent: tuple[str, ...] = ()
    turn: int | None = None  # the step's number; `turn` is its key in the rules file
    after: tuple[str, ...] = ()
    task: tuple[TextMatcher, ...] = ()
    last: tuple[TextMatcher, ...] = ()
    seen: tuple[TextMatcher, ...] = ()
    say: str = ""
    call: tuple[tuple[str, Value], ...] = ()
    error: str | None = None
    delay: float = 0

    def match(self, view: RequestView) -> dict[str, str] | None:
        """The values of the placeholders, if every condition holds."""
        if (
            (self.agent and view.agent not in self.agent)
            or (self.after and view.after.isdisjoint(self.after))
            or self.turn not in (None, view.step)
        ):
            return None
        values = {"task": view.task, "last": view.last}
        for matchers, text in ((self.task, view.task), (self.last, view.last), (self.seen, view.seen)):
            for matcher in matchers:
                if isinstance(matcher, str):
                    if matcher not in text:
                        return None
                elif found := matcher.search(text, timeout=_MATCH_SECONDS):
                    values |= found.groupdict("")
                else:
                    return None
        return values


class ScriptAdapter:
    def __init__(self, endpoint: Endpoint) -> None:
        self._file = Path(endpoint.options["rules_file"])

    async def stream(self, request: ModelRequest, listener: Listener) -> Completion:
        if request.purpose == "compaction":  # rules are for agents
            return Completion(Assistant("The script engine writes no summaries."), Usage(_tokens(request)))
        view = RequestView.of(request)
        rule, values = self._choose(view)
        await anyio.sleep(rule.delay)
        if rule.error is not None:
            raise EngineError(_fill(rule.error, values))
        schemas = {tool.name: tool.input_schema for tool in request.tools}
        calls = tuple(
            ToolCall(f"call_{view.step}_{n}", name, json.dumps(_argument(given, schemas.get(name), values)))
            for n, (name, given) in enumerate(rule.call, 1)
        )
        text = _fill(rule.say, values)
        size = max(len(text) // _PIECES, 16)
        for start in range(0, len(text), size):
            listener.on_text(text[start : start + size])
        message = Assistant(text, calls, "tools" if calls else "end")
        usage = Usage(_tokens(request), _tokens(message))
        listener.on_usage(usage)
        return Completion(message, usage)

    async def aclose(self) -> None:
        """Nothing is held open."""

    def _choose(self, view: RequestView) -> tuple[Rule, dict[str, str]]:
        try:
            rules = load_rules(self._file)  # each time, since a Hall can outlive an edit of the file
        except ConfigError as error:
            raise EngineError(str(error)) from error
        for rule in rules:
            try:
                if (values := rule.match(view)) is not None:
                    return rule, values
            except TimeoutError:
                cause = f"a regex of this rule ran for over {_MATCH_SECONDS} s; simplify it"
                raise EngineError(f"{self._file}:{rule.line}: {cause}") from None
        raise EngineError(
            f"no rule matches agent {view.agent!r} at step {view.step}, with the task {view.task[:100]!r} "
            f"and the last input {view.last[-300:]!r}; add one to {self._file}"
        )


def _tokens(value: object) -> int:
    size = len(msgspec.json.encode(value))
    return value.estimated_tokens(size) if isinstance(value, ModelRequest) else size // BYTES_PER_TOKEN


def _fill(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def _argument(value: Value, schema: Any, values: dict[str, str]) -> object:
    """The file holds only text, so the tool's schema says what is a number or a flag."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        properties = schema.get("properties", {})
        return {key: _argument(item, properties.get(key), values) for key, item in value.items()}
    if isinstance(value, list):
        return [_argument(item, schema.get("items"), values) for item in value]
    if value is None:
        return None
    text = _fill(value, values)
    with suppress(ValueError):  # the tool refuses a wrong value, as it would a model's
        if schema.get("type") == "boolean":
            return as_flag(text)
        if schema.get("type") in ("integer", "number"):
            return msgspec.json.decode(text, type=int | float)
    return text


def load_rules(path: str | os.PathLike[str]) -> tuple[Rule, ...]:
    """Raises ConfigError with the file, the line and the cause."""
    file = Path(path)
    try:
        return _parse(read_text(file, MAX_BYTES))
    except ReadError as error:
        raise ConfigError(str(error.problem(file))) from error


@lru_cache(maxsize=8)
def _parse(text: str) -> tuple[Rule, ...]:
    document = load_yaml(text)
    match document.value:
        case {"rules": [_, *_] as rules, **others} if not others:
            return tuple(_rule(document, index, rule) for index, rule in enumerate(rules))
    raise ReadError("expected one key, 'rules', with a list of at least one rule", document.line("rules"))


def _rule(document: Document, index: int, given: Value) -> Rule:
    line = document.line("rules", index)
    if not isinstance(given, dict):
        raise ReadError("a rule is a mapping, such as 'say: Hello'", line)
    fields = {}
    for key, value in given.items():
        at = document.line("rules", index, key)
        if key not in _READERS:
            suggestion = nearest(key, _READERS)
            hint = f"did you mean {suggestion!r}?" if suggestion else f"a rule takes {', '.join(_READERS)}"
            raise ReadError(f"unknown key {key!r}; {hint}", at)
        if value in (None, []):
            raise ReadError(f"{key}: has no value; quote text that starts with '#'", at)
        try:
            fields[key] = _READERS[key](value)
        except ValueError as error:
            raise ReadError(f"{key}: {error}", at) from error
    if ("error" in fields) == ("say" in fields or "call" in fields):
        raise ReadError("a rule answers with 'say', 'call' or both, or else with 'error'", line)
    return Rule(line, **fields)


def _verbatim(value: Value) -> str:
    if not isinstance(value, str):
        raise ValueError("expected text; quote it if it starts with '[' or '{'")
    return value


def _delay(value: Value) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(as_text(value))) <= _MAX_DELAY:
            return seconds
    raise ValueError(f"expected seconds from 0 to {_MAX_DELAY}, such as 0.5")


def _matcher(value: Value) -> TextMatcher:
    match value:
        case str():
            return value
        case {"regex": str(pattern), **others} if not others:
            try:
                return regex.compile(pattern, regex.MULTILINE)
            except (regex.error, RecursionError) as error:
                raise ValueError(f"not a valid regex: {error}") from error
    raise ValueError("expected text or {regex: 'PATTERN'}; quote text that holds ': '")


def _call(value: Value) -> tuple[str, Value]:
    if isinstance(value, str):
        return value, {}
    if isinstance(value, dict) and len(value) == 1:
        [(name, arguments)] = value.items()
        if arguments is None or isinstance(arguments, dict):
            return name, arguments or {}
    raise ValueError("expected one tool with its arguments under it, such as '- bash: {command: ls}'")


def _one_or_more(read: Callable[[Value], T]) -> Callable[[Value], tuple[T, ...]]:
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


_READERS: dict[str, Callable[[Value], Any]] = {
    "agent": as_list,
    "turn": as_count,
    "after": as_list,
    "task": _one_or_more(_matcher),
    "last": _one_or_more(_matcher),
    "seen": _one_or_more(_matcher),
    "say": _verbatim,
    "call": _one_or_more(_call),
    "error": _verbatim,
    "delay": _delay,
}
