"""Calls a run's plugins in order. An error in a plugin fails the run and names the plugin."""

import asyncio
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from raider_worker.plugins.base import Conversation, Host, Plugin
from raider_worker.plugins.loading import find_plugins
from raider_worker.protocol.conversation import Message, User, well_formed
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.model import Completion, ToolSpec
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.policy import Opinion
from raider_worker.protocol.settings import PluginSpec
from raider_worker.protocol.tool_calls import Call, Result, ToolError
from raider_worker.tools.base import Effect, Tool

T = TypeVar("T")

_TOOL_NAME = r"[a-zA-Z0-9_-]{1,64}"


class _Schema(msgspec.Struct):
    """The parts of a tool's schema that the system prompt reads."""

    properties: dict[str, Any] = {}
    required: list[str] = []


class PluginError(RunError):
    def __init__(self, name: str, where: str, why: str) -> None:
        super().__init__("plugin_error", well_formed(f"plugin {name} failed in {where}: {why}"))


class Pipeline:
    def __init__(self) -> None:
        self._plugins: list[tuple[str, Plugin]] = []

    def load(self, specs: Sequence[PluginSpec], host: Host) -> None:
        for spec, kind in zip(specs, find_plugins(host.root, specs), strict=True):
            with _attribute_errors(spec.name, "__init__"):
                self.add(spec.name, kind(host, spec.options))

    def add(self, name: str, plugin: Plugin) -> None:
        self._plugins.append((name, plugin))

    def has(self, hook: str) -> bool:
        return bool(self._implementing(hook))

    def names_with(self, hook: str) -> list[str]:
        return [name for name, _ in self._implementing(hook)]

    def tools(self) -> list[Tool]:
        tools = []
        for name, plugin in self._plugins:
            with _attribute_errors(name, "self_tools"):
                tools += [_tool(name, definition) for definition in plugin.self_tools()]
        return tools

    async def fire(self, event: str, *arguments: Any) -> None:
        if not any(event in plugin.provides_events for _, plugin in self._plugins):
            raise ValueError(f"the event {event!r} is in no plugin's provides_events")
        for name, plugin in self._plugins:
            if listener := getattr(plugin, f"on_{event}", None):
                with _attribute_errors(name, f"on_{event}"):
                    await _awaited(listener(*arguments))

    async def session_start(self, resumed: bool) -> str:
        return await self._texts("plugin_session_start", resumed)

    async def user_prompt(self, prompt: str) -> str:
        return await self._texts("plugin_user_prompt", prompt)

    async def before_raid(self, messages: list[User]) -> list[User]:
        return await self._pipe("plugin_before_raid", messages, list[User])

    async def build_conversation(self, conversation: Conversation) -> Conversation:
        return await self._pipe("plugin_build_conversation", conversation, Conversation)

    async def before_llm_call(self, conversation: Conversation, iteration: int) -> Conversation:
        return await self._pipe("plugin_before_llm_call", conversation, Conversation, after=(iteration,))

    async def after_llm_response(self, completion: Completion, iteration: int) -> Completion:
        changed = await self._pipe("plugin_after_llm_response", completion, Completion, after=(iteration,))
        if changed.message == completion.message:
            return completion
        # Otherwise the provider's native copy would be sent back in place of the changed message.
        message = msgspec.structs.replace(changed.message, native=None)
        return msgspec.structs.replace(completion, message=message)

    async def before_tool_call(
        self, tool: str, arguments: dict[str, Any]
    ) -> tuple[str, dict[str, Any]] | None:
        for name, plugin in self._plugins:
            with _attribute_errors(name, "plugin_before_tool_call"):
                if not (answer := await _awaited(plugin.plugin_before_tool_call(tool, arguments))):
                    return None
                tool, arguments = _validated(answer, tuple[str, dict[str, Any]])
        return tool, arguments

    async def opinion(self, tool: str, arguments: dict[str, Any]) -> Opinion | None:
        return strictest(await self._gather("plugin_opinion", Opinion, tool, arguments))

    async def after_tool_call(self, tool: str, arguments: dict[str, Any], result: Result) -> Result:
        return await self._pipe("plugin_after_tool_call", result, Result, before=(tool, arguments))

    async def after_tool_calls(self, step: list[Message]) -> str:
        return await self._texts("plugin_after_tool_calls", step)

    async def before_compaction(self, manual: bool) -> str:
        return await self._texts("plugin_before_compaction", manual)

    async def after_compaction(self, manual: bool, summary: str) -> str:
        return await self._texts("plugin_after_compaction", manual, summary)

    async def before_stop(self, answer: str) -> str:
        return await self._texts("plugin_before_stop", answer)

    async def after_raid(self, outcome: Outcome) -> Outcome:
        for name, plugin in self._plugins:
            try:
                with _attribute_errors(name, "plugin_after_raid"):
                    changed = _validated(await _awaited(plugin.plugin_after_raid(outcome)), Outcome)
                    if outcome.status == "completed" and changed.status not in ("completed", "failed"):
                        raise ValueError(f"a completed run cannot become {changed.status}")
            except RunError as error:
                changed = Outcome("failed", error.reason, str(error))
            outcome = changed if outcome.status == "completed" else outcome
        return outcome

    async def _pipe(
        self, hook: str, value: T, kind: type[T], before: tuple[Any, ...] = (), after: tuple[Any, ...] = ()
    ) -> T:
        for name, plugin in self._implementing(hook):
            with _attribute_errors(name, hook):
                value = _validated(await _awaited(getattr(plugin, hook)(*before, value, *after)), kind)
        return value

    async def _gather(self, hook: str, kind: type[T], *arguments: Any) -> list[T]:
        answers = []
        for name, plugin in self._implementing(hook):
            with _attribute_errors(name, hook):
                if answer := await _awaited(getattr(plugin, hook)(*arguments)):
                    answers.append(_validated(answer, kind))
        return answers

    async def _texts(self, hook: str, *arguments: object) -> str:
        return "\n\n".join(await self._gather(hook, str, *arguments))

    def _implementing(self, hook: str) -> list[tuple[str, Plugin]]:
        return [pair for pair in self._plugins if getattr(type(pair[1]), hook) is not getattr(Plugin, hook)]


def strictest(opinions: Iterable[Opinion | None]) -> Opinion | None:
    precedence = ("deny", "ask", "allow")
    return min(filter(None, opinions), key=lambda opinion: precedence.index(opinion.decision), default=None)


@contextmanager
def _attribute_errors(name: str, where: str) -> Iterator[None]:
    try:
        yield
    except (RunError, ToolError) as error:
        if isinstance(error, RunError) or where.startswith("its tool"):
            raise
        raise PluginError(name, where, str(error)) from None
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        is_cancelled = isinstance(error, asyncio.CancelledError)
        if is_cancelled and (task := asyncio.current_task()) and task.cancelling():
            raise  # the run is being stopped; else the plugin awaited something that was cancelled
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        why = f"{type(cause).__name__}: {cause}"
        # The plugin's own last line, not one of a library that it called.
        frames = [frame for frame in inspect.trace(0) if frame.filename != __file__]
        if own := [frame for frame in frames if frame.filename == frames[0].filename]:
            why += f" ({own[-1].filename}:{own[-1].lineno})"
        raise PluginError(name, where, why) from None


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _validated(value: object, kind: type[T]) -> T:
    """Returns a copy that is known to serialise for the journal and the wire."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=kind)
    except (TypeError, ValueError) as error:
        raise TypeError(f"it must return a valid {kind.__name__}: {error}") from None


def _tool(plugin: str, definition: Mapping[str, Any]) -> Tool:
    code: Callable[[dict[str, Any]], Any] = definition["code"]
    schema = definition.get("inputSchema") or {"type": "object", "properties": {}}
    spec = _validated(ToolSpec(definition["name"], definition.get("description", ""), schema), ToolSpec)
    msgspec.convert(schema, _Schema)
    if not re.fullmatch(_TOOL_NAME, spec.name):
        raise ValueError(f"{spec.name!r} is not a tool name: use up to 64 letters, digits, _ and -")
    effects = msgspec.convert(definition.get("effects", ()), tuple[Effect, ...])

    async def run(arguments: dict[str, Any], _: Call) -> Result:
        if missing := [key for key in schema.get("required", ()) if key not in arguments]:
            raise ToolError(f"<tool_use_error>{spec.name} needs {', '.join(missing)}</tool_use_error>")
        with _attribute_errors(plugin, f"its tool {spec.name}"):
            result = await _awaited(code(arguments))
            return _validated(Result(result) if isinstance(result, str) else result, Result)

    return Tool(spec, run, effects, source=f"plugin {plugin}")
