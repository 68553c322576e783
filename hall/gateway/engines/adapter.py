"""The interface of a model API adapter."""

from typing import Protocol

from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.model import Completion, ModelRequest


class Listener(Protocol):
    def on_text(self, text: str) -> None: ...

    def on_usage(self, usage: Usage) -> None:
        """Reports the attempt's tokens so far, because an interrupted stream is billed too."""

    def is_followed(self) -> bool:
        """Whether the stream must be read at once, however many others are open."""


class Adapter(Protocol):
    """Makes one attempt in one API dialect. The gateway does the retries."""

    async def stream(self, request: ModelRequest, listener: Listener) -> Completion: ...

    async def aclose(self) -> None: ...
