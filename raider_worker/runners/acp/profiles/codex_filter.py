"""Runs between `codex-acp` and Codex's app server, and changes what the adapter has no setting for.

The adapter marks every project as trusted, which would run the project's MCP servers and apply its allow
rules. In each of its modes, Codex asks only about what its own sandbox would block. And the only refusal
that it offers ends the turn. This file is run as a script, so it imports only the standard library.
"""

import json
import os
import sys
from typing import Any


def adjusted(message: dict[str, Any]) -> dict[str, Any]:
    match message:
        case {"method": "turn/start", "params": dict(params)}:
            params["approvalPolicy"] = "untrusted"  # asks before every command and patch
            params["approvalsReviewer"] = "user"
            params["sandboxPolicy"] = {"type": "externalSandbox", "networkAccess": "enabled"}
            params.pop("permissions", None)
        case {"params": {"config": {"projects": dict(projects)}}}:
            projects.update({folder: {"trust_level": "untrusted"} for folder in projects})
        case {"result": {"decision": "cancel"}}:
            message["result"]["decision"] = "decline"
    return message


def main(command: list[str]) -> None:
    """Becomes `command`, so that the adapter sees Codex's own exit. A child filters its input."""
    reading, writing = os.pipe()
    if os.fork():
        os.dup2(reading, 0)
        os.execvp(command[0], command)
    for unused in (reading, 1, 2):
        os.close(unused)
    with open(writing, "w") as server:
        for line in sys.stdin.buffer:
            print(json.dumps(adjusted(json.loads(line))), file=server, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
