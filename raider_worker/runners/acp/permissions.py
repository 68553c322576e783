"""Answers the program's requests for permission, through the hooks and the gate of our own tools."""

import json
import re
from typing import NoReturn

from msgspec.structs import replace

from raider_worker.hooks.claude_format import to_tool_input
from raider_worker.permissions.decision import decide_permission
from raider_worker.permissions.gate import ANSWER_WITH_PLAN
from raider_worker.permissions.paths import (
    MAX_PATH,
    DirectoryScanner,
    PathPattern,
    path_context,
    split_folders,
)
from raider_worker.permissions.readings import restricted_patterns
from raider_worker.permissions.rules import READ_TOOLS, patterns_for
from raider_worker.permissions.subjects import locate_argument, string_argument
from raider_worker.plugins.base import current_call
from raider_worker.plugins.pipeline import strictest
from raider_worker.protocol.approvals import clip, request_for
from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.policy import Action, Opinion, Verdict
from raider_worker.protocol.redaction import redact
from raider_worker.protocol.tool_calls import Call, ToolError
from raider_worker.protocol.tool_names import BUILT_IN_TOOLS, WRITE_TOOLS, claude_name
from raider_worker.runners.acp.actions import SWITCH_MODE
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.launch import Json
from raider_worker.runners.raider.toolset import Toolset
from raider_worker.system.worktree_bounds import require_intact
from raider_worker.tools.base import BUILT_IN

_EFFECTS: dict[str, tuple[str, ...]] = {  # any other tool may run code
    **dict.fromkeys((*READ_TOOLS, "bash_output"), ("read",)),
    **dict.fromkeys(WRITE_TOOLS, ("write",)),
    **dict.fromkeys(("web_fetch", "web_search"), ("network",)),
    **dict.fromkeys(("todo_write", "kill_shell"), ()),
}
_REQUIRED = {"bash": "command", "web_fetch": "url"} | dict.fromkeys(("read_file", *WRITE_TOOLS), "path")
_NEVER_ALLOWED = {
    SWITCH_MODE: "only the user changes the mode or widens permissions",
    "agent": "its own subagents are outside the Hall's limits. Use the agent tool of the hall server",
}
# Programs trim or expand these in ways of their own, so the file may not be the one that is checked.
_UNCLEAR_PATH = re.compile(r"\A(?:\s|~(?!/)|@|file:)|\s\Z")
_LEAVES_FOLDER = re.compile(r"(?:\A|[{,])[/~]|(?:\A|[{,/])\.\.(?:\Z|[/,}])")  # in a glob
_NOT_ONCE = Verdict("deny", "fence", "the program offers no way to allow it only once")
_CANNOT_TELL = Opinion("ask", "the Hall cannot tell what this call does")


async def answer(context: Context, call: ProgramCall, options: object) -> Json:
    """The response to `session/request_permission`. After an "always" option it would stop asking."""
    call.has_asked = True
    allow = _option(options, "allow_once")
    if context.profile.hall_tool(call) is not None:  # it passes the gate in the server that runs it
        return _response(allow)
    toolset, actions = context.toolset, _actions(context, call)
    require_intact(context.job.worktree, "worktree")
    if context.commands_need_approval:
        toolset.gate.policy = replace(toolset.gate.policy, sandboxed=False)
    token = current_call.set(ours := context.transcript.begin(call))
    try:
        if allow is None:
            await _refuse(toolset, actions[0], ours, _NOT_ONCE)
        if len(actions) > 1:  # the user is not asked about one file of an edit that another rules out
            actions.sort(key=lambda action: _verdict(toolset, action).decision != "deny")
        for action in actions:
            await _require(toolset, action, ours)
    except ToolError as denial:
        context.transcript.refuse(call, redact(well_formed(str(denial)), context.job.fingerprints))
        return _response(_option(options, "reject_once"))
    finally:
        current_call.reset(token)
    context.edits.allowed(call.id, context.profile.actions(call))
    return _response(allow)


def warn_if_unasked(context: Context, call: ProgramCall) -> None:
    """For a call that has completed. It is too late to stop it, but the user can be told."""
    if call.has_asked or context.profile.hall_tool(call) is not None:
        return
    for action in filter(_is_known, _actions(context, call)):
        if (verdict := _verdict(context.toolset, action)).decision != "allow":
            subject = request_for(action, verdict, "", BUILT_IN, "").subject[:200]
            context.warn(f"{context.title} did not ask before {action.tool} {subject}, but {verdict.reason}")
            return


def _actions(context: Context, call: ProgramCall) -> list[Action]:
    pairs = context.profile.actions(call)
    return [Action(tool, arguments, _EFFECTS.get(tool, ("code",))) for tool, arguments in pairs]


def _is_known(action: Action) -> bool:
    """Whether rules can be checked against it."""
    if action.tool in _REQUIRED:
        return bool(string_argument(action.arguments, _REQUIRED[action.tool]))
    return action.tool in BUILT_IN_TOOLS or action.tool.startswith("mcp__")


async def _require(toolset: Toolset, action: Action, call: Call) -> None:
    tool, arguments, gate = action.tool, action.arguments, toolset.gate
    if refusal := _refusal(toolset, action):
        await _refuse(toolset, action, call, refusal)
    if (changed := await toolset.plugins.before_tool_call(tool, arguments)) is None:
        await _refuse(toolset, action, call, Verdict("deny", "hook", "a plugin or hook has stopped it"))
    opinion = await toolset.plugins.opinion(tool, arguments)
    # ACP can only allow a call or reject it, so the model is told of a change.
    before, after = (to_tool_input(*one, toolset.directory) for one in ((tool, arguments), changed))
    if (tool, before) != (changed[0], after) and not (opinion and opinion.decision == "deny"):
        instead = f"{claude_name(changed[0])} {clip(json.dumps(after, ensure_ascii=False))}"
        reason = f"a plugin or hook wants this call in its place: {instead}"
        await _refuse(toolset, action, call, Verdict("deny", "hook", reason))
    if not _is_known(action) and "" not in patterns_for(tool, (rule.text for rule in gate.policy.allow)):
        opinion = strictest([opinion, _CANNOT_TELL])
    opinion = strictest([opinion, _search_opinion(toolset, action)])
    await gate.require(tool, arguments, call, action.effects, opinion=opinion)


def _refusal(toolset: Toolset, action: Action) -> Verdict | None:
    """What our own loop ensures outside the gate: by the tools that it offers, and inside those tools."""
    tool, arguments = action.tool, action.arguments
    if tool in _NEVER_ALLOWED:
        return Verdict("deny", "fence", _NEVER_ALLOWED[tool])
    if not toolset.may_use(tool, action.effects):
        return Verdict("deny", "fence", f"{claude_name(tool)} is not among the tools of this agent")
    if tool not in (*READ_TOOLS, *WRITE_TOOLS, "bash"):
        return None
    path, pattern = string_argument(arguments, "working_directory" if tool == "bash" else "path"), ""
    try:
        real = (toolset.workspace.for_writing if tool in WRITE_TOOLS else toolset.workspace.for_reading)(path)
        if tool == "glob":
            folder, pattern = split_folders(str(real), string_argument(arguments, "pattern")[:MAX_PATH])
            toolset.workspace.for_reading(folder)
        if _UNCLEAR_PATH.search(path) or _LEAVES_FOLDER.search(pattern):
            raise ToolError("the Hall cannot tell where that path leads. Use a plain, absolute path")
    except ToolError as error:
        return Verdict(
            "deny", "worktree" if toolset.job.worktree else "workspace", str(error).removesuffix(".")
        )
    return None


def _search_opinion(toolset: Toolset, action: Action) -> Opinion | None:
    """Unlike our `grep`, the program's does not leave out restricted files. A sandbox hides denied ones."""
    if action.tool != "grep":
        return None
    policy, job = toolset.gate.policy, toolset.job
    paths = path_context(toolset.directory, policy.directories, job.worktree)
    folder, scanner = locate_argument(action.arguments, "path", paths).real, DirectoryScanner()
    for text in restricted_patterns("read_file", policy.ask + (() if job.settings.sandbox else policy.deny)):
        if text and PathPattern(text, paths, restricts=True).matches_below(folder, scanner):
            return Opinion("ask", f"it may show what Read({text}) restricts; search a folder without that")
    return None


def _verdict(toolset: Toolset, action: Action) -> Verdict:
    """Without hooks, and without asking."""
    if refusal := _refusal(toolset, action):
        return refusal
    policy, worktree = toolset.gate.with_grants(), toolset.job.worktree
    return decide_permission(policy, action, toolset.directory, worktree=worktree, frozen=toolset.gate.frozen)


async def _refuse(toolset: Toolset, action: Action, call: Call, verdict: Verdict) -> NoReturn:
    """The Hall records the denial, for the run's summary."""
    mode = toolset.gate.policy.mode
    await toolset.gate.consult(request_for(action, verdict, call.label, BUILT_IN, mode))
    advice = f" {ANSWER_WITH_PLAN}" if (action.tool, mode) == (SWITCH_MODE, "plan") else ""
    raise ToolError(f"Permission to use {action.tool} was denied: {verdict.reason}.{advice}")


def _option(options: object, kind: str) -> str | None:
    """The id of the first option of that kind, unless an option of another kind has the same id."""
    offered = [one for one in options if isinstance(one, dict)] if isinstance(options, list) else []
    others = [one.get("optionId") for one in offered if one.get("kind") != kind]
    ids = (one.get("optionId") for one in offered)
    return next((one for one in ids if isinstance(one, str) and one not in others), None)


def _response(option: str | None) -> Json:
    outcome = {"outcome": "cancelled"} if option is None else {"outcome": "selected", "optionId": option}
    return {"outcome": outcome}
