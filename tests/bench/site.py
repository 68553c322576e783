"""A scratch workspace for one measurement."""

import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from hall.workspace.lock import read_hall_info
from tests.bench.baseline import installed_commit
from tests.support.daemon import agents
from tests.support.world import BIN, World

UNDER_THE_USUAL_LIMIT = ("-c", 'ulimit -Sn 1024 && exec "$@"', "sh")


class Site(World):
    """With a `commit`, such as `options.baseline`, its commands are that commit's, from the folder `bin`."""

    def __init__(self, model, commit=None):
        self.bin = installed_commit(commit) if commit else BIN
        super().__init__(Path(tempfile.mkdtemp(prefix="hall-bench-")))
        self.model = model
        self.env["PATH"] = self.env["PATH"].replace(str(BIN), str(self.bin), 1)
        self.env |= {"ANTHROPIC_BASE_URL": model.url, "OPENAI_BASE_URL": f"{model.url}/v1"}
        self.env |= {"ANTHROPIC_API_KEY": "none", "OPENAI_API_KEY": "none"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        shutil.rmtree(self.folder)

    def start(self, *arguments, command="hall", **options):
        return super().start(*arguments, command=self.bin / command, **options)

    def launch(self, *command):
        """With the descriptor limit that most systems give, and its output in a file."""
        with open(self.folder / "output", "ab") as output:
            return self.start(
                *UNDER_THE_USUAL_LIMIT, *command, command="/bin/sh", stdout=output, stderr=output
            )

    def check(self, process):
        assert process.wait() == 0, self.output()

    def check_agents(self, **counts):
        """By state. A lead ends well even if all its subagents fail, and failing is quick."""
        found = Counter(agent.state for agent in agents(self))
        assert found == counts, f"the agents are {dict(found)}, not {counts}\n{self.log()}"

    def output(self):
        return (self.folder / "output").read_text()[-2000:] + self.log()

    def start_hall(self):
        self.check(self.launch("hall", "start", "--daemon"))
        return psutil.Process(read_hall_info(self.root).pid)

    def timed(self, *arguments, **options):
        began = time.monotonic()
        self.hall(*arguments, **options)
        return time.monotonic() - began


def team_of(count):
    return ["hall", "run", "LEAD", "-o", f"max_concurrent_agents={count}", "-o", f"max_agents={count}"]


def spawn(task, **arguments):
    return "agent", {"description": "Do it", "prompt": task, **arguments}


def megabytes(processes):
    """Proportional set size: a page that several share counts once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def cpu_seconds(*processes):
    """Includes threads that have ended. Unlike the figure in /proc/PID/stat, it is not counted in ticks."""
    # The clock's id is what clock_getcpuclockid(3) returns on Linux.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


def medians(runs, **measures):
    return {name: _median(values) for name, values in in_turns(runs, **measures).items()}


def in_turns(runs, **measures):
    """So that all meet the same machine. The first round is not counted."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(runs + 1)][1:]
    return {name: [each[name] for each in rounds] for name in measures}


def _median(values):
    if isinstance(values[0], dict):
        return {key: median(value[key] for value in values) for key in values[0]}
    return median(values)
