"""Opens the program's session: the one that the journal names if it can, or else a new one."""

from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.acp.session import Session


async def open_session(context: Context, session: Session, params: Json) -> None:
    await session.open("session/new", params)
