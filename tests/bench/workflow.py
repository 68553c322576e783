"""What a workflow adds to the time of its agents, and how long it takes to resume."""

import json
import time

from tests.bench.model import Answer
from tests.bench.site import Site
from tests.support.plays import events_of, of_type

SOURCE = """
async def main(flow):
    for number in range(1, {steps}):
        await flow.agent(f"PART {{number}}")
    return (await flow.agent("{last}")).response
"""


def workflow(model, options):
    """The steps run one after the other, so that no step's overhead hides behind another's agent."""
    steps, asked = options.steps, []

    async def script(request):
        asked.append(request.at)
        return Answer("Done.")

    with Site(model) as site:
        model.script, file = script, site.home / ".raider/workflows/steps.py"
        file.parent.mkdir(parents=True)
        file.write_text(SOURCE.format(steps=steps, last="LAST"))
        site.start_hall()
        run = site.start("run", "--agent", "steps", "Go", "-o", f"max_agents={steps + 1}", "--stream-json")
        events = events_of(run.communicate()[0])  # `site.hall` would not wait this long
        site.check_agents(completed=steps + 1)
        calls, results = of_type(events, "tool.call"), of_type(events, "tool.result")
        own = sum(event["elapsed"] for event in of_type(events, "agent.finished"))
        added = (results[-1]["time"] - calls[0]["time"] - own) / steps
        yield f"{steps:,} steps: {added * 1000:.2f} ms added to each agent's {own / steps * 1000:.0f} ms"

        file.write_text(SOURCE.format(steps=steps, last="CHANGED"))
        lead, began = events[-1]["agent_id"], time.monotonic()
        site.hall("resume", lead)
        document = json.loads(site.hall("wait", lead, "--json").stdout)
        total = time.monotonic() - began
        assert (document["response"], len(asked)) == ("Done.", steps + 1), "a finished step ran again"
        yield (
            f"resume with {steps - 1:,} finished: {asked[-1] - began:.2f} s to the new step's model request, "
            f"{total:.2f} s until `hall wait` returns"
        )


ROWS = (workflow,)
