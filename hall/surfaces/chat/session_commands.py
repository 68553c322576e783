"""`/resume`, and the recap of a resumed session."""

import time
from collections import deque
from itertools import islice

from hall.client.conversation import Conversation
from hall.store.reader import read_store
from hall.surfaces.chat.context import CommandContext
from hall.surfaces.chat.conversation_view import ConversationView
from hall.views.text import one_line, without_briefing
from raider_worker.prompt.slash_commands import as_typed
from raider_worker.runners.raider.compaction import context_size
from raider_worker.sessions.journal import read
from raider_worker.sessions.overview import Overview, overview
from raider_worker.sessions.records import Compacted, MessageRecord
from raider_worker.sessions.store import SessionStore

_SESSIONS_SHOWN = 10
_TURNS_SHOWN = 2


async def resume(context: CommandContext, reference: str) -> None:
    conversation = context.conversation
    if reference:
        by_number = {str(number): session for number, session in enumerate(context.listed_sessions, 1)}
        await conversation.switch_to(by_number.get(reference, reference))
        context.view.reset()
        show_recap(conversation, context.view)
    elif sessions := recent_sessions(conversation):
        context.listed_sessions = [session.id for session in sessions]
        context.report_table((str(at), describe_session(each)) for at, each in enumerate(sessions, 1))
        context.report_line("Choose one with /resume NUMBER.")
    else:
        context.report_line("There is no other session in this workspace.")


def recent_sessions(conversation: Conversation) -> list[Overview]:
    """The leads' sessions, newest first, without this chat's own."""
    store = SessionStore(conversation.setup.request.root)
    in_use = store.in_use()
    found = (overview(path, in_use) for path in store.newest_first() if path.stem != conversation.session)
    return [*islice((each for each in found if each.parent is None and each.prompt), _SESSIONS_SHOWN)]


def describe_session(session: Overview) -> str:
    used = time.strftime("%b %d %H:%M", time.localtime(session.used))
    in_use = " (in use)" * (session.status == "running")
    return f"{used}{in_use} · {one_line(as_typed(without_briefing(session.prompt or '')), 56)}"


def restore_spend(conversation: Conversation, view: ConversationView) -> None:
    """The view would otherwise learn a resumed session's total only when its next turn ends."""
    if conversation.session is None:
        return
    with read_store(conversation.setup.request.root) as store:
        if lead := store.newest_of_session(conversation.session):
            spend = store.tree(lead.tree_id).spend
            view.tree_state.tokens = spend.usage.tokens
            view.tree_state.set_total(spend.cost)


def show_recap(conversation: Conversation, view: ConversationView) -> None:
    """Shows the last turns of a resumed session."""
    if conversation.session is None:
        return
    restore_spend(conversation, view)
    turns: deque[list[str]] = deque(maxlen=_TURNS_SHOWN)  # a user message and its final answer
    for record in read(SessionStore(conversation.setup.request.root).path(conversation.session)):
        match record:
            case MessageRecord(role="user", kind="task" | "user"):
                turns.append([as_typed(without_briefing(record.content)), ""])
            case MessageRecord(role="assistant") if turns:
                turns[-1][1] = record.content or turns[-1][1]
                limits = conversation.setup.plan.settings.limits
                view.context = record.tokens, context_size(limits, record.window)
            case Compacted():
                view.context = None
    view.note(f"Resuming session {conversation.session}:")
    for message, answer in turns:
        view.user_message(message)
        if answer.strip():
            view.answer(answer)
