"""Reads an ACP tool call as calls of our own tools, which is what rules and hooks are about."""

import shlex

from raider_worker.protocol.tool_names import BUILT_IN_TOOLS, portable_name
from raider_worker.runners.acp.calls import EquivalentCall, ProgramCall
from raider_worker.runners.acp.launch import Json

SWITCH_MODE = "switch_mode"  # the program wants another mode, or wider permissions

_PATH_KEYS = ("file_path", "filePath", "filepath", "absolute_path", "path", "dir_path")
_MOVE_KEYS = ("source", "destination", "old_path", "new_path", "from", "to")
_FOLDER_KEYS = ("cwd", "workdir", "working_directory", "dir_path", "directory")
_SHELLS = {f"{folder}{name}" for folder in ("", "/bin/", "/usr/bin/") for name in ("sh", "bash", "zsh")}


def actions_by_kind(call: ProgramCall) -> list[EquivalentCall]:
    """One action for each file. It is empty if the call does not say what it does; a title is only prose."""
    given = call.input
    match call.kind:
        case "execute" if command := shell_command(given.get("command")):
            if given.get("args") or given.get("env"):  # the command alone is not what runs
                return []
            folders = _texts(given, _FOLDER_KEYS)
            return [("bash", {"command": command} | ({"working_directory": folders[0]} if folders else {}))]
        case "read":
            return [("read_file", {"path": path}) for path in paths_of(call)]
        case "search":
            pattern = "".join(_texts(given, ("pattern", "query"))[:1])
            return [("grep", {"pattern": pattern, "path": path}) for path in paths_of(call) or ["."]]
        case "edit":
            return [_edit(call, path) for path in paths_of(call)]
        case "delete" | "move":
            paths = dict.fromkeys([*paths_of(call), *_texts(given, _MOVE_KEYS)])
            is_complete = call.kind == "delete" or len(paths) > 1
            return [("write_file", {"path": path}) for path in paths if is_complete]
        case "fetch" if urls := _texts(given, ("url",)):
            return [("web_fetch", {"url": urls[0]})]
        case "fetch" if queries := _texts(given, ("query",)):
            return [("web_search", {"query": queries[0]})]
        case "switch_mode":
            return [(SWITCH_MODE, {})]
    return []


def unmapped(call: ProgramCall) -> EquivalentCall:
    """Its name is none of ours, so it needs approval. The arguments are for the user to judge."""
    name = portable_name(call.name or call.kind) or "other"
    shown = {"title": call.title, "input": call.input, "paths": call.paths}
    return "other" if name in BUILT_IN_TOOLS else name, {key: value for key, value in shown.items() if value}


def paths_of(call: ProgramCall) -> list[str]:
    """Every path that the call names: in its diffs, its locations and its input."""
    in_diffs = (path for diff in _diffs(call) for path in _texts(diff, ("path",)))
    return list(dict.fromkeys(filter(None, [*in_diffs, *call.paths, *_texts(call.input, _PATH_KEYS)])))


def shell_command(command: object) -> str:
    """A command line, from text or from a list of words. Of `bash -c SCRIPT` as a list, it is the script."""
    match command:
        case str():
            return command
        case [str(shell), "-c" | "-lc", str(script)] if shell in _SHELLS:
            return script
        case list() if all(isinstance(word, str) for word in command):
            return shlex.join(command)
    return ""


def _edit(call: ProgramCall, path: str) -> EquivalentCall:
    """The texts are what the user sees in a request for approval."""
    diffs = [diff for diff in _diffs(call) if diff.get("path") == path]
    new = "\n".join(str(diff.get("newText", "")) for diff in diffs)
    if any(diff.get("oldText") is not None for diff in diffs):
        old = "\n".join(str(diff.get("oldText") or "") for diff in diffs)
        return "edit_file", {"path": path, "old_string": old, "new_string": new}
    if isinstance(content := new if diffs else call.input.get("content"), str):
        return "write_file", {"path": path, "content": content}
    return "edit_file", {"path": path}


def _diffs(call: ProgramCall) -> list[Json]:
    return [one for one in call.content if one.get("type") == "diff"]


def _texts(given: Json, keys: tuple[str, ...]) -> list[str]:
    return [value for value in map(given.get, keys) if value and isinstance(value, str)]
