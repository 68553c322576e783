"""Says why an outside program failed, and what to do about it."""

import json
import re
from contextlib import suppress
from signal import SIGKILL, Signals

from acp.exceptions import RequestError

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.errors import RunError
from raider_worker.runners.acp.context import Context
from raider_worker.runners.acp.reports import without_secrets

_SHOWN = 600  # characters of the program's own words
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
# A program may print its own login, which we do not know.
_TOKEN = re.compile(r"(?i:(?<=bearer ))[\w.~+/=-]{16,}|\b(?:sk-|hall-(?=\w{48})|eyJ|ya29\.)[\w.-]{16,}")


def quoted(context: Context, text: str, *, tail: bool = False) -> str:
    """The program's words, short, on one line and without secrets."""
    text = without_secrets(_CONTROL.sub("", well_formed(text)), context.job.fingerprints)
    text = " ".join(_TOKEN.sub("[token withheld]", text).split())
    return text[-_SHOWN:] if tail else text[:_SHOWN]


def refusal(context: Context, error: RequestError) -> RunError:
    """For a request that the program has answered with an error."""
    details = error.data if isinstance(error.data, str) else json.dumps(error.data, ensure_ascii=False)
    text = f"{error} {details}" if error.data else str(error)
    title, words = context.title, quoted(context, text)
    if context.profile.needs_login(error):
        advice = context.profile.login_advice()
        if context.program.uses_key:
            advice = f"it did not accept the Hall's key, so set `auth: login` for it, and {advice}"
        return RunError("login", f"{title} needs a login: {advice}. It said: {words}")
    if not context.program.uses_key and context.profile.plan_limit(text):
        advice = "Resume when the limit has reset, or use another runner"
        return RunError(
            "plan_limit", f"{title} has reached the limit of its plan. {advice}. It said: {words}"
        )
    return RunError("runner", f"{title} failed: {words}")


def ending(context: Context, status: int | None, *, has_spoken: bool) -> RunError:
    """For a program whose output has ended. `status` is None if it still runs."""
    how = "closed its input or output" if status is None else f"exited with code {status}"
    if status is not None and status < 0:
        how = f"was killed by signal {-status}"
        with suppress(ValueError):
            how = f"was killed by {Signals(-status).name}"
        how += ", perhaps for lack of memory" * (status == -SIGKILL)
    if has_spoken:
        return RunError("crash", f"{context.title} {how}")
    return RunError("runner", f"{context.title} {how} before it answered. {_check_command(context)}")


def hang(context: Context, what: str, *, has_spoken: bool) -> RunError:
    advice = "If it needs longer, raise its `hang_seconds` under `runners:`"
    return RunError(
        "hang", f"{context.title} hung: {what}. {advice if has_spoken else _check_command(context)}"
    )


def _check_command(context: Context) -> str:
    return f"Check that `{context.program.command[0]}` runs, and that its arguments make it speak ACP"
