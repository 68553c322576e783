"""A workspace in which the real programs can start, and the model that they talk to."""

import json
import os
import re
from contextlib import ExitStack

import pytest

from tests.runners.programs import NAMES, program_named
from tests.support.git import make_repository, write_files
from tests.support.model import ModelServer, Reply, messages

KEY = "the-real-key"
CONFIG = "runners: {opencode: {engine: anthropic}}\n"
JOB = re.compile(r"JOB-(\w+)")
PROGRAMS = [program_named(name) for name in NAMES]
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=NAMES)


class Model(ModelServer):
    """Plays a list of steps for each job. A prompt names its job as `JOB-name`.

    A step is a text, a call, a Reply, or a function of the request that gives one. The last step repeats.
    """

    def __init__(self, jobs):
        super().__init__(self._answer, key=KEY)
        self.jobs = jobs
        self._asked = {job: [] for job in jobs}

    def asked(self, job):
        return self._asked[job]

    def _answer(self, request):
        agent = request.headers.get("user-agent", "").lower()
        if any(each.name in agent and each.is_side_call(request) for each in PROGRAMS):
            return "A title"
        job = JOB.search(said(request))[1]
        self._asked[job].append(request)
        step = self.jobs[job][min(request.turn, len(self.jobs[job]) - 1)]
        step = step(request) if callable(step) else step
        return Reply(calls=[step]) if isinstance(step, tuple) else step

    def _accept(self, dialect, headers, raw, *more, **named):
        """The programs use models, and parts of the Messages API, that our own loop does not."""
        body = json.loads(raw)
        self.models.add(body.get("model"))
        if dialect is messages:
            body.pop("context_management", None)
            for tool in body.get("tools", []):
                tool.pop("eager_input_streaming", None)
                tool["input_schema"] = {"type": "object"}
            body["messages"] = [
                {"role": "user", "content": message["content"]} if message["role"] == "system" else message
                for message in body["messages"]
                if message["content"] or message["role"] != "system"
            ]
        return super()._accept(dialect, headers, json.dumps(body), *more, **named)


def said(request):
    """All that the model was told after its system prompt."""
    return "\n".join(part.text for part in request.parts if part.kind in ("user", "result"))


def flags(program):
    return "--runner", program.name, "--model", program.model


@pytest.fixture
def stage(world):
    """`stage(job=steps, ...)` starts the model, and gives the world a key for each program."""
    world.env["PATH"] = f"{os.environ['RAIDER_TESTS_PROGRAMS']}:{world.env['PATH']}"
    make_repository(world.root, {"README.md": "A project\n"})
    write_files(world.home, {".raider/config.yml": CONFIG})
    models = []
    with ExitStack() as stack:

        def serve(**jobs):
            models.append(model := stack.enter_context(Model(jobs)))
            for program in PROGRAMS:
                world.use(model, program.engine)
            gemini = f"gemini: {{url: '{model.url}/v1beta/openai', api_key: {KEY}}}\n"  # it has no variable
            write_files(world.home, {".raider/config.yml": CONFIG + gemini})
            return model

        yield serve
    assert [reason for model in models for reason in model.rejected] == []
