"""What the Hall adds to an outside program's own system prompt."""

from raider_worker.prompt.system_prompt import build_system_prompt
from raider_worker.protocol.conversation import well_formed
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import HALL_SERVER

_TOOLS = f"Beside your own tools, the MCP server `{HALL_SERVER}` has these tools of the Hall: {{}}."
_SUBAGENTS = " Start a subagent only with its `agent` tool."
_NO_SHELL = " You may not run commands, so read and search with these tools."


def added_prompt(context: Context) -> str:
    job = context.job
    served = [spec.name for spec in context.hall.toolbox.specs]
    note = _TOOLS.format(", ".join(served) or "none") + _SUBAGENTS * ("agent" in served)
    has_shell = context.calls.toolbox.find("bash") is not None
    return build_system_prompt(
        job.role,
        well_formed(str(context.root)),
        context.calls.toolbox.specs,
        lead=job.answers_user,
        isolated=bool(job.worktree),
        can_commit=not job.settings.sandbox,
        tools_note=note + _NO_SHELL * ("read_file" in served and not has_shell),
    )
