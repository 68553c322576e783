"""Opens the program's session: the one that the journal names if it can, or else a new one."""

from hashlib import sha256

from acp.exceptions import RequestError

from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.failures import quoted
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.session import Session
from raider_worker.runners.acp.summary import summarise
from raider_worker.sessions.history import History
from raider_worker.sessions.records import Handed, ProgramSession

_NEW_PROMPT = "Your instructions have changed. These replace the ones that you were given earlier:"


async def open_session(context: Context, session: Session, params: Json, prompt: str = "") -> None:
    """`prompt` precedes the next message, unless the session already has it."""
    digest = prompt and sha256(prompt.encode(errors="replace")).hexdigest()[:16]
    if obstacle := await _take_up(context, session, params):
        await session.open("session/new", params)
        if summary := summarise(context.journal.history):
            context.warn(f"{context.title} starts from a summary of the journal, because {obstacle}")
        session.preface = "\n\n".join(filter(None, [prompt, summary]))
    else:
        history = context.journal.history
        if prompt and history.program_session and history.program_session.prompt != digest:
            session.preface = f"{_NEW_PROMPT}\n\n{prompt}"
        if not history.is_program_done:  # otherwise nothing unusual has happened
            context.warn(f"{context.title} has resumed its own session")
    context.journal.write(ProgramSession(runner=context.job.role.runner, id=session.id, prompt=digest))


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
    handed = [*journal.history.inputs(end=journal.history.handed).values()]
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
    known = [message.content for message in history.inputs(end=count).values()]
    if not known or (last := known[-1].strip()) not in heard:
        return count
    rest = heard.split(last, sum(text.count(last) for text in known))[-1]
    for at, message in history.inputs(count).items():
        _, found, rest = rest.partition(f"\n{message.content.strip()}\n")
        if not found:
            break
        count, rest = at + 1, f"\n{rest}"
    return count
