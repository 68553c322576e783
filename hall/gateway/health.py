"""Decides when a model is out, and when one of its callers may probe it.

A probe is an ordinary call, so it costs nothing if it is refused, and does its agent's work if it passes.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio

from hall.gateway.throttle import backoff
from raider_worker.protocol.model import EngineError

FAILURES = 3  # in a row begin an outage
LONG_WAIT = 10.0  # so does a request to wait longer than this
MAX_PROBE_GAP = 3600.0  # a limit can be raised before its reset, and a suspended machine stops our clock
_WAKE_JITTER = 0.02


class ModelHealth:
    """Shared by all who call one model in the same way."""

    def __init__(self) -> None:
        self.outage: EngineError | None = None  # its latest failure
        self.since = 0.0  # the Unix time of the first failure
        self.next_probe = -math.inf
        self.answers = 0
        self._failures = 0
        self._billed_probes = 0
        self._failed_at = -math.inf
        self._probers = 0
        self._sent_probes = 0
        self._waiters: set[anyio.Event] = set()

    @property
    def takes_a_call(self) -> bool:
        return self.outage is None or anyio.current_time() >= self.next_probe

    @property
    def is_watched(self) -> bool:
        """Whether someone will notice the end of the outage."""
        return bool(self._waiters or self._probers)

    @contextmanager
    def probing(self, interval: float) -> Iterator[Callable[[], bool]]:
        """Keeps the others from probing, but only for `interval`, since this probe may hang.

        Ask the function just before sending. Of probes that were held up together, it lets only one go.
        """
        due, sent = self.next_probe, self._sent_probes
        self.next_probe = claim = anyio.current_time() + self._gap(interval)

        def may_send() -> bool:
            nonlocal claim
            if self._sent_probes != sent:
                return False
            self._sent_probes += 1
            self.next_probe = claim = anyio.current_time() + self._gap(interval)
            return True

        self._probers += 1
        try:
            yield may_send
        finally:
            self._probers -= 1
            if self.next_probe == claim:  # nothing was learnt, so it is another's turn
                self.next_probe = due
                self._wake()

    def record_answer(self, sent_at: float) -> None:
        self.answers += 1
        has_run_out = self.outage and (self.outage.fault == "no_quota" or self.outage.retry_after)
        if has_run_out and sent_at < self._failed_at:  # it was accepted while there was quota left
            return
        self.outage, self._failures, self._billed_probes = None, 0, 0
        self._wake()

    def record_failure(self, error: EngineError, sent_at: float, interval: float) -> None:
        now, wait = anyio.current_time(), error.retry_after or 0
        if not self._failures:
            self.since = time.time()
        if sent_at > self._failed_at or not self._failures:  # count a burst only once
            self._failures += 1
            self._failed_at = now
            broke_off = error.has_output and error.fault not in ("overloaded", "rate_limit")
            self._billed_probes = self._billed_probes + 1 if self.outage and broke_off else 0
        is_lasting = error.fault in ("no_quota", "no_model")
        if not (self.outage or is_lasting or wait > LONG_WAIT or self._failures >= FAILURES):
            return
        self.outage = error
        if wait:
            wait = max(wait, min(interval, 1))
        elif is_lasting or self._billed_probes:
            wait = self._gap(interval)
        else:
            wait = backoff(self._failures, None, interval)
        self.next_probe = now + min(wait, MAX_PROBE_GAP)
        self._wake()

    def _gap(self, interval: float) -> float:
        """A provider that breaks off its answers bills for them, so such probes get rarer."""
        return min(interval * 2.0 ** min(max(self._billed_probes - 1, 0), 20), MAX_PROBE_GAP)

    def _wake(self) -> None:
        for waiter in self._waiters:
            waiter.set()


async def until_changed(models: Sequence[ModelHealth]) -> None:
    """Returns when a probe is due or has ended."""
    changed = anyio.Event()
    for model in models:
        model._waiters.add(changed)
    # The jitter picks the prober, so that one request that always fails cannot keep the others waiting.
    due = min(model.next_probe for model in models) + random.uniform(0, _WAKE_JITTER)
    try:
        with anyio.CancelScope(deadline=due):
            await changed.wait()
    finally:
        for model in models:
            model._waiters.remove(changed)
