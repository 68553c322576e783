"""Reads the usage from a reply that is passed on unchanged, with the readers of our own calls."""

import json
from contextlib import suppress

from hall.gateway.engines.dialects.base import Json, StreamError, token_count
from hall.gateway.engines.streaming import DIALECTS, billed_usage
from hall.protocol.model_calls import RelayedRequest
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Endpoint, ModelRequest

_UNREADABLE = (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError)


class Meter:
    """What it cannot read is the program's to judge, and its tokens are estimated."""

    def __init__(self, endpoint: Endpoint, request: ModelRequest, relayed: RelayedRequest) -> None:
        self.reader = DIALECTS["chat" if relayed.api == "gemini" else relayed.api](endpoint, request)
        self.reader.output_limit = relayed.output_limit
        self.error: object = None  # that the reply holds
        self._relayed = relayed

    @property
    def usage(self) -> Usage:
        return billed_usage(self.reader, self._relayed.input_tokens)

    def read_lines(self, lines: bytes) -> None:
        for line in lines.splitlines():
            if line.startswith(b"data:"):
                with suppress(*_UNREADABLE):
                    self._read(json.loads(line[5:]))

    def read_whole(self, body: bytes) -> None:
        with suppress(*_UNREADABLE):
            document = json.loads(body)
            match self._relayed.api:
                case _ if isinstance(document, list):  # Gemini's stream, unless events are asked for
                    events = document
                case _ if document.get("error"):
                    events = [document]
                case "messages":
                    events = [{"type": "message_delta", "delta": {}, "usage": document.get("usage")}]
                case "responses":
                    events = [{"type": "response.completed", "response": document}]
                case _:
                    events = [document]
            for event in events:
                self._read(event)
        if self.error is None:
            self.reader.stop, self.reader.written = "end", len(body)

    def _read(self, event: Json) -> None:
        try:
            if event.get("error"):
                raise StreamError(event)
            self.reader.read(_as_chat(event) if self._relayed.api == "gemini" else event)
        except StreamError as error:
            self.error = error.body or "no reason given"


def _as_chat(event: Json) -> Json:
    """An event of Gemini's own API as one of Chat Completions, as far as it tells of usage and the end."""
    counts, candidate = event.get("usageMetadata"), (event.get("candidates") or [{}])[0]
    prompt, tools, answer, thoughts, cached = (
        token_count(counts, f"{kind}TokenCount")
        for kind in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
    )
    usage = counts and {
        "prompt_tokens": prompt + tools,
        "completion_tokens": answer + thoughts,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    parts = (candidate.get("content") or {}).get("parts") or ()
    text = "".join(str(part.get("text") or part.get("functionCall") or "") for part in parts)
    reason = candidate.get("finishReason") or (event.get("promptFeedback") or {}).get("blockReason")
    return {"usage": usage, "choices": [{"delta": {"content": text}, "finish_reason": reason}]}
