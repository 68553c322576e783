"""Answers the program's requests for permission."""

from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.context import Context


async def is_allowed(context: Context, call: ProgramCall) -> bool:
    return context.profile.hall_tool(call) is not None
