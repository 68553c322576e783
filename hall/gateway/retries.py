"""Makes the attempts of one call at one model, and decides when to give that model up."""

from collections import Counter
from contextlib import nullcontext

import anyio

from hall.gateway.attempt import attempt
from hall.gateway.engines.adapter import Adapter
from hall.gateway.health import ModelHealth
from hall.gateway.throttle import MAX_BACKOFF, Throttle, backoff, jittered
from hall.protocol.model_calls import CallHost, ModelCall
from raider_worker.protocol.model import Completion, EngineError, Fault
from raider_worker.protocol.stream import ModelWait

RETRIES: dict[Fault, int] = {
    "rate_limit": 20,
    "overloaded": 20,
    "transient": 8,
    "unreachable": 8,
    "bad_call": 8,
}
# An endpoint that has never given an answer is more likely misconfigured than down.
FIRST_CONTACT_RETRIES: dict[Fault, int] = {**RETRIES, "transient": 4, "unreachable": 2}
DETACHED_RETRIES = 20  # of a request that fails while its model answers others
COSTLY_RETRIES = 1
RATE_WINDOW = 60.0  # a longer wait is for a quota, which fewer calls at once would not stretch

_REFUSALS = ("rate_limit", "overloaded")
_MODEL_FAULTS = (*_REFUSALS, "transient", "unreachable", "no_quota", "no_model")  # the rest are the request's


class RetryingCall:
    def __init__(
        self, call: ModelCall, host: CallHost, adapter: Adapter, throttle: Throttle, health: ModelHealth
    ) -> None:
        self.call = call
        self.health = health
        self.attempts = 0  # that have failed
        self.last_error: EngineError | None = None
        self._host = host
        self._adapter = adapter
        self._throttle = throttle
        self._failures: Counter[Fault] = Counter()  # those that use up retries
        self._costly = 0  # failures after much time or output
        self._answers = health.answers  # at the last failure
        self._reported = 0  # failures whose wait has been reported
        self._interval = call.limits.outage_probe_seconds

    @property
    def has_unreported_failure(self) -> bool:
        return self._reported < self.attempts

    async def run(self) -> Completion | None:
        """Returns None when the model is out. Raises to give it up."""
        is_probe = self.health.outage is not None
        with self.health.probing(self._interval) if is_probe else nullcontext(lambda: False) as may_send:
            while True:
                async with self._host.reserve(self.call), self._throttle.admission(self.report_wait):
                    if self.health.outage and not (is_probe and may_send()):
                        return None  # it began, or another call probed, while this one was queued
                    self._host.check_budget()
                    if self.has_unreported_failure and not is_probe:  # clients discard the failed text
                        self.report_wait(0)
                    sent_at = anyio.current_time()
                    try:
                        completion = await attempt(self._adapter, self.call, self._host)
                    except EngineError as error:
                        seconds = self._retry_delay(error, sent_at)
                    else:
                        self._throttle.has_answered = True
                        self._throttle.speed_up()
                        self.health.record_answer(sent_at)
                        return completion
                self._host.check_budget()
                if self.health.outage:
                    return None
                if seconds is not None:
                    self.report_wait(seconds)
                    await anyio.sleep(seconds)
                is_probe = False

    def report_wait(self, seconds: float) -> None:
        self._reported = self.attempts
        error = self.health.outage or self.last_error
        reason = error.cause if error else "the endpoint has refused other calls, so calls are queued"
        self._host.report(ModelWait(round(seconds, 3), reason, self.attempts + 1))

    def final_error(self, error: EngineError) -> EngineError:
        if self.attempts < 2:
            return error
        return EngineError(f"{error} (tried {self.attempts} times)", error.fault)

    def _retry_delay(self, error: EngineError, sent_at: float) -> float | None:
        """Seconds until the next attempt, or None if the throttle decides. Raises to give up."""
        fault, was_out = error.fault, self.health.outage is not None
        if fault in _MODEL_FAULTS:
            self.health.record_failure(error, sent_at, self._interval)
        elif fault not in RETRIES:
            raise error
        self.attempts += 1
        self.last_error = error
        longest = min(MAX_BACKOFF, self._interval)
        is_rate = fault == "rate_limit" and (error.retry_after or 0) <= RATE_WINDOW
        if not self.health.outage:
            if fault in _REFUSALS:
                self._throttle.slow_down(error.retry_after, sent_at, longest)
        elif is_rate:  # without a cooldown, which would also hold up the endpoint's other models
            self._throttle.slow_down(0, sent_at, longest)
        elif not was_out:  # the number of calls was not the cause, and the probes take over
            self._throttle.lift()
        if error.is_final or self._gives_up(error):
            raise self.final_error(error)
        return None if fault in _REFUSALS else jittered(backoff(self.attempts, error.retry_after, longest))

    def _gives_up(self, error: EngineError) -> bool:
        fault, max_retries = error.fault, self.call.limits.max_retries
        answers, self._answers = self._answers, self.health.answers
        if self.call.outlasts_outages:
            if not (fault == "bad_call" or (fault == "transient" and answers != self._answers)):
                return False
            retries = RETRIES[fault] if error.is_billed or fault == "bad_call" else DETACHED_RETRIES
        elif max_retries is not None:
            return self.attempts > max_retries
        else:
            retries = (RETRIES if self._throttle.has_answered else FIRST_CONTACT_RETRIES).get(fault, 0)
        self._failures[fault] += 1
        self._costly += error.is_costly
        return self._failures[fault] > retries or self._costly > COSTLY_RETRIES
