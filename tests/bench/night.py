"""A night in a minute: a backlog under one cap, and the failures that nobody is there to see."""

import json
import re
import threading
import time
from collections import Counter
from random import Random
from typing import NamedTuple

from tests.bench.site import Site
from tests.support.daemon import agents, crash
from tests.support.model import ModelServer, Reply
from tests.support.outage import NO_CREDIT, OVERLOADED, Outage, probe_faults
from tests.support.plays import bash, calls
from tests.support.webhook import Webhook
from tests.support.world import eventually

MISSIONS, AT_ONCE = 50, 4
CAP = 6  # dollars: enough for about 35 missions
INPUT_PRICE, OUTPUT_PRICE = 3, 15  # dollars per million tokens
PROBE_SECONDS, PROBES = 0.5, 8
LOOPER, HOG = 7, 13  # the numbers of their tasks
MEMORY_MB = 100
# It ends by itself, and takes too little to harm the machine if nothing stops it.
EAT = f"python -c 'import time; kept = b\"x\" * ({2 * MEMORY_MB} << 20); time.sleep(30)'"


class Call(NamedTuple):
    task: int
    tokens: int
    dollars: float
    cut_off: bool  # billed in full, although the Hall was dead before the answer


class Provider:
    """Plays the model, and keeps the bill."""

    def __init__(self):
        self.bill = []
        self.outage = None
        self.hold = None  # an event, for which the answers wait

    def __call__(self, request):
        if outage := self.outage:
            return outage.refuse()
        task = int(re.match(r"Task (\d+)", request.task)[1])
        dice, reply = Random(f"{task}/{request.turn}"), _step(task, request)
        read, written = reply.usage = len(str(request.body)) // 4, dice.randint(500, 4000)
        dollars = (read * INPUT_PRICE + written * OUTPUT_PRICE) / 1e6
        reply.until = self.hold
        self.bill.append(Call(task, read + written, dollars, reply.until is not None))
        time.sleep(dice.uniform(0.1, 0.4))
        return reply

    def cut_off(self):
        return [call for call in self.bill if call.cut_off]


def _step(task, request):
    if task == LOOPER:
        return calls(bash("cat missing.txt"))
    if request.turn == 0:
        return calls(bash(f"echo {task} >> effects" + f"; {EAT}" * (task == HOG)))
    if request.turn == 1:
        return calls(("write_file", {"path": f"done/{task}.txt", "content": "Done.\n"}))
    return Reply(f"Task {task} is done. Its command said: {request.results[0]}")


def night(model, options):
    provider = Provider()
    with ModelServer(provider, key=None) as server, Webhook() as webhook, Site(server) as site:
        yield from Night(site, provider, webhook).play()
        assert not server.rejected, server.rejected
        assert "Traceback" not in site.log(), site.log()


class Night:
    def __init__(self, site, provider, webhook):
        self.site, self.provider, self.webhook = site, provider, webhook

    def play(self):
        began = time.monotonic()
        self.queue()
        yield self.wait_out("an outage", OVERLOADED, "Overloaded", after=30)
        yield self.wait_out("a spent quota", NO_CREDIT, "credit", after=60)
        self.kill_hall(after=90)
        self.until_all_wait("usd_per_day")
        yield f"the cap was reached after {time.monotonic() - began:.0f} s"
        report = self.site.json("report")
        yield self.check_missions(report, waiting=AT_ONCE)
        yield self.check_cap(report)
        yield self.check_totals(report)

        self.set_cap(2 * CAP)
        self.site.hall("wait", "--all", code=1)  # one has failed
        self.until_told()
        self.site.hall("stop")
        assert not self.site.processes(), "`hall stop` left processes"
        report = self.site.json("report")
        yield f"with the cap raised, after {time.monotonic() - began:.0f} s"
        yield self.check_missions(report, waiting=0)
        yield self.check_totals(report)
        yield self.check_notifications(report)

    def queue(self):
        site = self.site
        site.allow("Bash", "Edit")
        self.set_cap(CAP)
        config = {"price_input": INPUT_PRICE, "price_output": OUTPUT_PRICE, "notify": [self.webhook.url()]}
        config["response_size"] = 8000  # or a few calls' reservations would fill so small a cap
        site.write("../home/.raider/config.yml", json.dumps(config))
        site.write("todo.md", "".join(f"- [ ] Task {number}\n" for number in range(MISSIONS)))
        self.hall = site.start_hall()
        flags = "-o", f"outage_probe_seconds={PROBE_SECONDS}", "-o", f"max_command_memory_mb={MEMORY_MB}"
        self.ids = site.hall("spawn", "general-purpose", "--file", "todo.md", *flags).stdout.split()
        assert len(self.ids) == MISSIONS

    def set_cap(self, dollars):
        self.site.write(".raider-hall.yml", f"limits: {{usd_per_day: {dollars}, missions: {AT_ONCE}}}\n")

    def until_calls(self, count):
        eventually(lambda: len(self.provider.bill) >= count, f"{count} model calls")

    def until_all_wait(self, reason):
        def all_wait():
            live = [agent for agent in agents(self.site) if agent.live]
            assert live, f"every mission has ended, for ${_dollars(self.provider.bill)}"
            leads = [agent for agent in live if agent.state != "queued"]
            assert len(leads) <= AT_ONCE, f"{len(leads)} missions are at work"
            return [lead.waits_for and lead.waits_for.reason for lead in leads] == [reason] * AT_ONCE

        eventually(all_wait, f"{AT_ONCE} missions to wait with the reason {reason}")

    def wait_out(self, name, refusal, cause, after):
        self.until_calls(after)
        outage = self.provider.outage = Outage(refusal)
        self.until_all_wait("outage")
        since, before = time.monotonic(), self.site.json("status")
        eventually(lambda: len(outage.probes(since)) >= PROBES, f"{PROBES} probes")
        status, probes, count = self.site.json("status"), outage.probes(since), len(self.provider.bill)
        ended, self.provider.outage = time.monotonic(), None
        self.until_calls(count + 1)
        late = time.monotonic() - ended

        assert not (faults := probe_faults(probes, PROBE_SECONDS)), faults
        for field in ("waiting", "queued", "failed", "today"):
            assert status[field] == before[field], f"{field} changed in {name}: {before} {status}"
        [wait] = status["waits"]
        assert cause in wait["message"] and len(wait["ids"]) == AT_ONCE, wait
        return (
            f"{name}: {AT_ONCE} missions waited and {status['queued']} stayed queued, with {len(probes)} "
            f"probes in {ended - since:.1f} s; the work went on {late:.1f} s after its end"
        )

    def kill_hall(self, after):
        """With a call of every mission in flight, so that it is known which answers the Hall never saw."""
        self.until_calls(after)
        hold = self.provider.hold = threading.Event()
        eventually(lambda: len(self.provider.cut_off()) == AT_ONCE, "every mission to call the model")
        crash(self.hall)
        self.provider.hold = None
        hold.set()
        self.hall = self.site.start_hall()

    def check_missions(self, report, waiting):
        missions = report["missions"]
        assert [mission["id"] for mission in missions] == self.ids
        found = [(m["status"], m["waits_for"]["reason"] if m["waits_for"] else m["reason"]) for m in missions]
        assert found[LOOPER] == ("failed", "loop"), missions[LOOPER]
        assert "too much memory" in missions[HOG]["response"], missions[HOG]
        counts, queued = Counter(found), found.count(("queued", None)) if waiting else 0
        expected = {("completed", None): MISSIONS - 1 - waiting - queued, ("failed", "loop"): 1}
        expected |= {("waiting", "usd_per_day"): waiting, ("queued", None): queued}
        assert counts == Counter(expected), counts
        assert found[MISSIONS - queued :] == [("queued", None)] * queued, "the queue lost its order"
        needs = [(need["kind"], need["reason"]) for need in report["needs_you"] if need["reason"]]
        assert needs == [("failure", "loop"), *[("wait", "usd_per_day")] * bool(waiting)], needs

        effects = Counter(map(int, (self.site.root / "effects").read_text().split()))
        assert max(effects.values()) == 1, f"a command ran twice: {effects}"
        for task, mission in enumerate(missions):
            if mission["status"] == "completed":
                assert effects[task] and mission["changes"]["files"] == [f"done/{task}.txt"], mission
        return "  " + ", ".join(
            f"{count} {status}" + f" ({reason})" * bool(reason) for (status, reason), count in counts.items()
        )

    def check_cap(self, report):
        """The server bills the cut-off calls in full, so its bill may also be off by the estimate's error."""
        bill, estimate = self.provider.bill, report["unconfirmed_cost_usd"]
        billed, largest = _dollars(bill), max(call.dollars for call in bill)
        counted = billed - _dollars(self.provider.cut_off()) + estimate
        assert CAP <= round(counted, 8) < CAP + largest, f"${counted} is spent, in calls of up to ${largest}"
        return (
            f"  the cap: ${CAP:.2f}; the server billed ${billed:.2f}, the Hall counted ${counted:.2f}, "
            f"and the largest call cost ${largest:.2f}"
        )

    def check_totals(self, report):
        """A dead Hall cannot learn what its calls cost, so the report has only an estimate of those."""
        answered = [call for call in self.provider.bill if not call.cut_off]
        count, tokens, dollars = len(answered), sum(call.tokens for call in answered), _dollars(answered)
        totals = report["calls"], report["tokens"], report["cost_usd"]
        assert totals == (count, tokens, dollars), f"{totals} is not {count, tokens, dollars}"
        for task, mission in enumerate(report["missions"]):
            assert mission["cost_usd"] == _dollars(call for call in answered if call.task == task), mission
        cut_off, estimate = self.provider.cut_off(), report["unconfirmed_cost_usd"]
        assert 0.25 < estimate / _dollars(cut_off) < 4, f"${estimate} is the estimate for {cut_off}"
        return (
            f"  report and server: {count} calls, {tokens:,} tokens, ${dollars:.6f}; the kill cut off "
            f"{len(cut_off)} more, billed at ${_dollars(cut_off):.2f} and estimated at ${estimate:.2f}"
        )

    def until_told(self):
        """`hall stop` would wait only a few seconds for the last notifications."""
        eventually(lambda: self.ids[-1] in str(self.webhook.messages()), "the last mission's notification")

    def check_notifications(self, report):
        """One that was being sent at the kill may be lost, if the report says so."""
        told = Counter(message["title"].removeprefix("Raider Hall: ") for message in self.webhook.messages())
        due = Counter([f"{m['id']} {m['status']}" for m in report["missions"]] + ["the daily cap is reached"])
        due["a model is unavailable"] = 2  # the outage and the quota
        assert not told - due, f"told too often: {told - due}"
        admitted = {
            id for need in report["needs_you"] if need["kind"] == "notification" for id in need["ids"]
        }
        lost = {title.split()[0] for title in due - told}
        assert lost <= admitted, f"never told: {due - told}"
        return f"  notifications: {told.total()} of {due.total()} came, and none twice"


def _dollars(bill):
    return round(sum(call.dollars for call in bill), 8)


ROWS = (night,)
