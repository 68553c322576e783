"""The plugin that fires the hook events of sessions, prompts, compactions and answers."""

import os
import uuid
from typing import ClassVar

from raider_worker.hooks.claude_format import error_type
from raider_worker.hooks.process import run_command
from raider_worker.hooks.results import HookResult, block_reasons, for_model, joined, stop_error
from raider_worker.hooks.runner import HookRunner
from raider_worker.plugins import Blocked, Message, Outcome, Plugin
from raider_worker.prompt.slash_commands import as_typed, expanded_commands
from raider_worker.protocol.redaction import redact

MAX_STOP_BLOCKS = 8  # in a row, with no tool call between them
STOP_BLOCKS_VARIABLE = "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP"
IDLE_SECONDS = 60.0
_SOURCE_TIMEOUT = 30.0
# Prints the environment, an empty entry, and the environment after the file has run.
_SOURCE = ["bash", "-c", r'env -0; printf "\0"; source "$1" >&2; env -0', "bash"]


class ConversationEvents(Plugin):
    PARKED: ClassVar[tuple[str, ...]] = ("_stop_blocks", "_was_sent_back")

    def __init__(self, runner: HookRunner, shell_variables: dict[str, str]) -> None:
        super().__init__(runner.host, {})
        self._runner = runner
        self._shell_variables = shell_variables
        self._stop_blocks = 0
        self._was_sent_back = False

    async def plugin_session_start(self, resumed: bool) -> str:
        if not self.host.parent:
            return await self._start_session("resume" if resumed else "startup")
        await self._load_variables()
        return self._start_context(
            "SubagentStart", await self._runner.run("SubagentStart", [self.host.agent])
        )

    async def plugin_user_prompt(self, prompt: str) -> str:
        runner, texts, expanded = self._runner, [], {}
        runner.prompt_id = str(uuid.uuid4())
        if commands := expanded_commands(prompt):
            prompt, expanded = as_typed(prompt), {"expanded_prompt": prompt}
        for name, arguments in commands:
            fields = {"expansion_type": "slash_command", "command_name": name, "command_args": arguments}
            results = await runner.run("UserPromptExpansion", [name], prompt=prompt, **fields, **expanded)
            texts.append(self._prompt_context("UserPromptExpansion", results))
        results = await runner.run("UserPromptSubmit", prompt=prompt, **expanded)
        texts.append(self._prompt_context("UserPromptSubmit", results))
        self._stop_blocks, self._was_sent_back = 0, False
        return joined([*texts, runner.take_late_context()])

    async def plugin_after_tool_calls(self, step: list[Message]) -> str:
        self._stop_blocks = 0
        return self._runner.take_late_context()

    async def plugin_before_compaction(self, manual: bool) -> str:
        trigger = "manual" if manual else "auto"
        results = await self._runner.run("PreCompact", [trigger], trigger=trigger, custom_instructions="")
        return f"a PreCompact hook blocked it: {why}" if (why := block_reasons(results)) else ""

    async def plugin_after_compaction(self, manual: bool, summary: str) -> str:
        trigger = "manual" if manual else "auto"
        results = await self._runner.run("PostCompact", [trigger], trigger=trigger, compact_summary=summary)
        self._runner.emit_message("PostCompact", "error", block_reasons(results))
        return "" if self.host.parent else await self._start_session("compact")

    async def plugin_before_stop(self, answer: str) -> str:
        runner = self._runner
        event, names = ("SubagentStop", [self.host.agent]) if self.host.parent else ("Stop", [])
        results = await runner.run(
            event, names, stop_hook_active=self._was_sent_back, last_assistant_message=answer
        )
        reasons = block_reasons(results)
        shown = reasons or joined(result.context for result in results)
        if why := joined(result.stop for result in results):
            runner.emit_message(event, "stopped", why)
        elif shown and 0 < _stop_block_limit() <= self._stop_blocks:
            limit = f"{self._stop_blocks} blocks ({STOP_BLOCKS_VARIABLE} sets the limit)"
            runner.emit_message(event, "error", f"overruled after {limit}: {shown}")
        elif shown:
            self._stop_blocks, self._was_sent_back = self._stop_blocks + 1, True
            runner.emit_message(event, "blocked", shown)
            return f"A hook reports that you are not done yet.\n\n{for_model(event, results, reasons)}"
        return ""

    async def plugin_after_raid(self, result: Outcome) -> Outcome:
        if result.status == "failed" and not self.host.parent:
            kind, text = error_type(result), result.error or ""
            fields = {"error_details": text, "last_assistant_message": text, "reason": result.reason}
            await self._runner.run("StopFailure", [kind], error=kind, **fields)
        if self._runner.handlers.job.is_conversation:
            self._runner.notify("idle_prompt", f"{self.host.name} is waiting for your input", IDLE_SECONDS)
        return result

    async def _start_session(self, source: str) -> str:
        results = await self._runner.run("SessionStart", [source], source=source, model=self.host.model)
        await self._load_variables()
        return self._start_context("SessionStart", results)

    def _start_context(self, event: str, results: list[HookResult]) -> str:
        if error := stop_error(event, results):
            raise error
        self._runner.emit_message(event, "error", block_reasons(results))  # these events cannot block
        return for_model(event, results)

    def _prompt_context(self, event: str, results: list[HookResult]) -> str:
        if error := stop_error(event, results):
            raise error
        if reasons := block_reasons(results):
            self._runner.emit_message(event, "blocked", reasons)
            raise Blocked(f"a {event} hook blocked the prompt: {reasons}")
        return for_model(event, results)

    async def _load_variables(self) -> None:
        """Runs what hooks wrote to CLAUDE_ENV_FILE once, and gives the shell the variables that it set."""
        handlers = self._runner.handlers
        if not os.path.isfile(file := handlers.files.variables):
            return
        command, folder = [*_SOURCE, str(file)], self.host.directory
        ran = await run_command(command, b"", folder, os.environ, _SOURCE_TIMEOUT, handlers.job.grace)
        before, _, after = (part.split("\0") for part in ran.stdout.partition("\0\0"))
        changed = (entry.partition("=") for entry in set(after) - set(before) if entry)
        self._shell_variables |= {name: value for name, _, value in changed}
        if problem := ran.error or redact(ran.stderr, handlers.job.fingerprints)[:1000]:
            self._runner.emit_message("SessionStart", "error", f"CLAUDE_ENV_FILE: {problem}")


def _stop_block_limit() -> int:
    """0 is no limit."""
    text = os.environ.get(STOP_BLOCKS_VARIABLE, "").strip()
    return int(text) if text.isdecimal() and len(text) < 10 else MAX_STOP_BLOCKS
