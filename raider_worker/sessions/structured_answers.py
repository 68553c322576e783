"""Follows the answers of an agent with a schema in its journal, so that a crash loses no attempt."""

from raider_worker.protocol.errors import RunError
from raider_worker.protocol.tool_names import STRUCTURED_OUTPUT
from raider_worker.sessions import records

MAX_REJECTIONS = 5  # of answers that do not fit the schema
REMINDER = f"Text does not count as your answer. Give the answer by calling the tool {STRUCTURED_OUTPUT}."


class StructuredAnswers:
    def __init__(self) -> None:
        self.accepted: str | None = None  # as JSON text, until the next message to the agent
        self.rejections = 0  # steps since the last accepted answer, task or message from the user
        self.problem = ""  # with the last of them
        self.has_failed_call = False  # of another tool, in the last step
        self._is_step_counted = False

    def apply(self, record: records.Record) -> None:
        match record:
            case records.MessageRecord(role="assistant"):  # an outside program talks on after its answer
                self.has_failed_call = self._is_step_counted = False
            case records.MessageRecord():
                self.accepted = None
                if record.kind in ("task", "user"):
                    self.rejections = 0
                elif record.content == REMINDER:
                    self._reject(f"It was text, and no call of {STRUCTURED_OUTPUT}.")
            case records.ToolReturned(answer=str()):
                self.accepted, self.rejections, self._is_step_counted = record.answer, 0, True
            case records.ToolReturned(name=name, status="failed") if name == STRUCTURED_OUTPUT:
                self._reject(record.content)
            case records.ToolReturned() if record.name != STRUCTURED_OUTPUT:
                self.has_failed_call |= record.status != "succeeded"
            case records.RunFinished(status="failed"):  # only the user resumes it, to try again
                self.rejections = 0

    def check_rejections(self) -> None:
        if self.rejections >= MAX_REJECTIONS:
            cause = f"it gave no valid answer in {MAX_REJECTIONS} attempts. The last one:"
            raise RunError("invalid_output", f"{cause}\n{self.problem}")

    def _reject(self, problem: str) -> None:
        self.rejections += not self._is_step_counted
        self.problem, self._is_step_counted = problem, True
