"""Opens the program's session: the one that the journal names if it can, or else a new one."""

from acp import RequestError

from raider_worker.protocol.conversation import User
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.failures import quoted
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.session import Session
from raider_worker.runners.acp.summary import summarise
from raider_worker.sessions.history import History
from raider_worker.sessions.records import Handed, ProgramSession


async def open_session(context: Context, session: Session, params: Json) -> None:
    if obstacle := await _take_up(context, session, params):
        await session.open("session/new", params)
        if summary := summarise(context.journal.history):
            session.preface = summary
            context.warn(f"{context.title} starts from a summary of the journal, because {obstacle}")
    elif not context.journal.history.is_program_done:  # otherwise nothing unusual has happened
        context.warn(f"{context.title} has resumed its own session")
    context.journal.write(ProgramSession(runner=context.job.role.runner, id=session.id))


async def _take_up(context: Context, session: Session, params: Json) -> str:
    """Returns why the earlier session cannot be resumed, or nothing once it is open."""
    journal = context.journal
    earlier = journal.history.program_session
    if earlier is None or earlier.runner != context.job.role.runner:
        return "it has no session of its own with this conversation"
    loads = session.offers("loadSession")  # preferred, since the replay shows which mail it has
    if not (loads or session.offers("sessionCapabilities", "resume")):
        return "it cannot resume a session"
    replayed: list[str] = []

    def keep(message: Json) -> None:
        match message.get("params"):
            case {"update": {"sessionUpdate": "user_message_chunk", "content": {"text": str(text)}}}:
                replayed.append(text)

    session.program.on_message = keep
    try:
        await session.open("session/load" if loads else "session/resume", {**params, "sessionId": earlier.id})
    except RequestError as error:
        if context.profile.needs_login(error):
            raise
        return f"it could not resume its session: {quoted(context, str(error))}"
    except ConnectionError:  # a session that makes it crash or hang must not do so at every resume
        journal.write(ProgramSession(runner=earlier.runner, id=""))
        raise
    finally:
        session.program.on_message = lambda _: None
    handed = [one for one in journal.history.messages[: journal.history.handed] if isinstance(one, User)]
    if (
        context.profile.drops_unfinished_turns
        and handed
        and handed[-1].content.strip() not in "".join(replayed)
    ):
        return "it has dropped its unfinished turn from its session"
    if (count := count_received(journal.history, replayed)) > journal.history.handed:
        journal.write(Handed(count=count))
    return ""


def count_received(history: History, replayed: list[str]) -> int:
    """A crash may have come after the program took a message, and before the journal recorded that.

    In doubt a message counts as not received, since a repeat does less harm than a loss.
    """
    count, heard = history.handed, "\n{}\n".format("\n".join(replayed))
    known = [message.content for message in history.messages[:count] if isinstance(message, User)]
    if not known or (last := known[-1].strip()) not in heard:
        return count
    rest = heard.split(last, sum(text.count(last) for text in known))[-1]
    for at, message in enumerate(history.messages[count:], count):
        if isinstance(message, User):
            _, found, rest = rest.partition(f"\n{message.content.strip()}\n")
            if not found:
                break
            count, rest = at + 1, f"\n{rest}"
    return count
