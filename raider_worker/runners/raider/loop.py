"""The agent loop: fetch mail, call the model, run its tool calls, and repeat until the run is over."""

from dataclasses import dataclass, field
from typing import ClassVar

from msgspec.structs import replace

from raider_worker.protocol.conversation import Assistant
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.mail import Mail, wrap_up_notice
from raider_worker.protocol.model import Completion
from raider_worker.runners.raider.inbox import Inbox
from raider_worker.runners.raider.model_calls import ModelCaller
from raider_worker.runners.raider.repetition import check_repeats
from raider_worker.runners.raider.tool_calls import ToolCallRunner
from raider_worker.sessions.journal import Journal
from raider_worker.sessions.records import MessageRecord
from raider_worker.sessions.structured_answers import REMINDER
from raider_worker.transport.link import Link

_CONTINUE = "Your last message was cut short. Continue the task."
_CALL_CUT = "Your last message hit the output limit, which may have cut a call short. Work in smaller pieces."
_ANSWER_CUT = (
    "Your thinking took most of the output limit, so your message was cut off and does not count. "
    "Write it again, whole, with less thinking."
)
_THINKING_CUT = (
    "Your thinking hit the output limit before you said or did anything, and it is lost. "
    "Think less at a time: take one small step now."
)
_TEXT_CALL = (
    "Your last message holds a tool call written as text. Nothing was run, because {}.\n"
    "Make a real tool call, with no other text. If you only meant to show the call, answer again "
    "with a sentence that says so, and put the call in a code block."
)
MAX_BAD_STEPS = 3  # in a row: cut off, or with a call in text that could not be run
_MAX_LAST_STEPS = 10  # left when the agent is told to wrap up
_MIN_THINKING = 100  # tokens


@dataclass
class Progress:
    PARKED: ClassVar[tuple[str, ...]] = ("steps", "bad_steps", "is_warned", "fetched", "model", "step", "bad")

    max_steps: int
    steps: int = 0
    bad_steps: int = 0
    is_warned: bool = False  # of its last steps
    fetched: list[str] = field(default_factory=list)  # the ids of the mail to acknowledge next
    model: str | None = None  # that a `/name` command has chosen
    step: slice | None = None  # the messages of the step whose calls are running
    bad: Completion | None = None  # that step's, if it must be corrected
    was_parked: bool = False  # in its calls, or else in its wait for mail


async def run_loop(
    link: Link, journal: Journal, inbox: Inbox, model: ModelCaller, calls: ToolCallRunner, progress: Progress
) -> str:
    history = journal.history
    if progress.was_parked and not history.open_calls:
        mail = await link.fetch_mail([], history.answer)
    else:
        await (calls.run() if progress.was_parked else calls.recover())
        await _end_step(inbox, progress)
        mail = await next_mail(link, inbox, progress.fetched)
    while mail is not None:
        progress.fetched = [item.id for item in mail]
        await read_mail(link, inbox, mail)
        for item in mail:
            if item.overrides and item.id not in inbox.refused:
                progress.model = item.overrides.model
        if progress.model is not None:
            model.role = replace(model.role, model=progress.model)
        if history.answer is None:  # or all the mail was blocked, or was read before a crash
            await _take_step(link, inbox, model, calls, progress)
        mail = await next_mail(link, inbox, progress.fetched)
    return final_answer(inbox)


async def _take_step(
    link: Link, inbox: Inbox, model: ModelCaller, calls: ToolCallRunner, progress: Progress
) -> None:
    journal, history, max_steps = inbox.journal, inbox.journal.history, progress.max_steps
    check_rejections(inbox)
    check_repeats(link, journal, model.limits.max_repeats)
    if (left := max_steps - progress.steps) == 0:
        raise too_many_steps(max_steps)
    if progress.steps and left == last_steps_of(max_steps) and not progress.is_warned:
        notice = wrap_up_notice(f"{left} of your {max_steps:,} steps, and the answer takes one")
        journal.write(MessageRecord(role="user", content=notice))
        progress.is_warned = True  # told once, even if this step is repeated
    _ensure_prompt(journal)
    try:
        completion = await model.call(progress.steps + 1)
    except RunError as error:
        if error.reason != "outdated":
            raise
        return  # mail came while the call waited out an outage, and is read first
    progress.steps += 1
    message = completion.message
    if message.stop == "refusal":
        calls.cancel()
        why = f" ({completion.stop_details})" if completion.stop_details else ""
        raise RunError("refusal", f"the model declined to continue{why}")
    start = len(history.messages) - 1 - len(history.open_calls)  # each call has a placeholder result
    progress.step = slice(start, start + 1 + len(message.calls)) if message.calls else None
    progress.bad = completion if message.stop in ("length", "text_call") else None
    await calls.run()
    await _end_step(inbox, progress)


async def _end_step(inbox: Inbox, progress: Progress) -> None:
    history, step, bad = inbox.journal.history, progress.step, progress.bad
    progress.step = progress.bad = None
    if step and history.answer is None:
        await inbox.after_calls(history.messages[step])
    progress.bad_steps = progress.bad_steps + 1 if bad else 0
    if bad is None:
        return
    if _is_answer_too_long(bad):
        raise RunError("max_tokens", "the answer was cut off at the output limit; raise response_size")
    inbox.journal.write(MessageRecord(role="user", content=_correction(bad)))
    if progress.bad_steps == MAX_BAD_STEPS:
        raise _bad_steps_error(bad)


def last_steps_of(max_steps: int) -> int:
    return min(max(max_steps // 5, 1), _MAX_LAST_STEPS)


def too_many_steps(max_steps: int) -> RunError:
    return RunError("max_iterations", f"it reached its limit of {max_steps:,} steps without finishing")


async def read_mail(link: Link, inbox: Inbox, mail: list[Mail]) -> None:
    try:
        await inbox.read(mail)
    except RunError:
        await link.fetch_mail(inbox.refused, None)  # acknowledge it, or it would fail every later run too
        raise


def check_rejections(inbox: Inbox) -> None:
    if inbox.role.schema is not None:
        inbox.journal.history.structured.check_rejections()


def final_answer(inbox: Inbox) -> str:
    if _lacks_structured_answer(inbox):  # its subagents ended without a report, so nothing woke it
        raise RunError("invalid_output", "it ended without giving a structured answer")
    return inbox.journal.history.answer or ""


def _is_answer_too_long(completion: Completion) -> bool:
    message = completion.message
    unseen = completion.usage.output_tokens - len(message.content)  # a token is one character or more
    is_answer = bool(message.content.strip()) and not message.calls
    return message.stop == "length" and is_answer and unseen < _MIN_THINKING


def _correction(completion: Completion) -> str:
    message = completion.message
    if message.stop == "text_call":
        return _TEXT_CALL.format(completion.stop_details)
    if message.calls:
        return _CALL_CUT
    return _ANSWER_CUT if message.content.strip() else _THINKING_CUT


def _bad_steps_error(completion: Completion) -> RunError:
    if completion.message.stop == "length":
        advice = "raise response_size or lower reasoning_effort"
        return RunError("max_tokens", f"its answers keep hitting the output limit; {advice}")
    return RunError(
        "engine_error",
        f"the model keeps writing tool calls as text ({completion.stop_details}). "
        "Use a model that can call tools, and check that its server parses tool calls",
    )


async def next_mail(link: Link, inbox: Inbox, fetched: list[str]) -> list[Mail] | None:
    """Reporting an answer ends the run, so it is reviewed first, unless more work is pending."""
    history, is_text = inbox.journal.history, _lacks_structured_answer(inbox)
    if history.answer is not None and (is_text or inbox.reviews_answers) and not await link.children():
        if mail := await link.fetch_mail(fetched, None):
            return mail
        if is_text:
            inbox.journal.write(MessageRecord(role="user", content=REMINDER))
        else:
            await inbox.review(history.answer)
    # Text is how an agent with a schema waits for its subagents. The Hall must not take it for JSON.
    return await link.fetch_mail(fetched, history.answer and ("" if is_text else history.answer))


def _lacks_structured_answer(inbox: Inbox) -> bool:
    return inbox.role.schema is not None and inbox.journal.history.structured.accepted is None


def _ensure_prompt(journal: Journal) -> None:
    messages = journal.history.messages
    if not messages:
        raise RunError("session", "it has no task: its journal is missing, or a plugin removed the input")
    if isinstance(messages[-1], Assistant) and messages[-1].stop != "pause":
        journal.write(MessageRecord(role="user", content=_CONTINUE))
