"""An outside agent's HTTP request to its model, and the reply, as they travel between worker and Hall."""

from typing import Literal

from msgspec import Struct, json

from raider_worker.protocol.conversation import Usage

MAX_BODY_BYTES = 32 * 2**20  # in base64, it still fits into a frame


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    query: str
    headers: dict[str, str]  # with names in lower case
    body: bytes  # not compressed


class Billed(Struct, frozen=True):
    model: str
    usage: Usage
    cost: float | None


class ReplyPiece(Struct, frozen=True, omit_defaults=True):
    body: bytes = b""
    status: int = 0  # of the first piece, as are the headers
    headers: dict[str, str] = {}
    end: Literal["", "whole", "cut"] = ""  # of the last piece, as is `billed`
    billed: Billed | None = None


def refusal(status: int, message: str) -> ReplyPiece:
    """An error of our own, in a form that the clients of all the APIs can read, and do not retry."""
    error = {"type": "invalid_request_error", "message": f"Raider Hall: {message}"}
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return ReplyPiece(json.encode({"type": "error", "error": error}), status, headers, "whole")
