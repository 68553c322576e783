"""A round whose agents are outside programs, which are killed too."""

import re
import uuid
from collections import Counter
from contextlib import suppress

from tests.chaos.round import Round
from tests.chaos.team import STRAY, draw_team
from tests.support.model import Reply
from tests.support.outside import Outside


class Outsiders(Round):
    def __init__(self, *arguments):
        super().__init__(*arguments, Programs)

    def disrupt_once(self):
        super().disrupt_once()
        if not self.live_agents() and self.world.json("wait", self.lead, code=None).get("reason") == "crash":
            self.world.hall("resume", self.lead)

    def kill_worker(self):
        self.random.choice([super().kill_worker, self.fill_disk])()

    def fill_disk(self):
        """Replaced by a kill of a program, which need not survive a full disk."""
        if pids := sorted({*self.game.program.pids} & {process.pid for process in self.world.processes()}):
            self.kill("outside programs", [self.random.choice(pids)])

    def faults(self, document):
        summaries = sum("<earlier-work>" in prompt for prompt in self.game.program.prompts)
        loads = len(self.game.program.received("session/load"))
        self.tally.update({"sessions resumed": loads, "sessions summarised": summaries})
        return super().faults(document)


class Programs:
    files = ()
    flags = ("--runner", "scripted")

    def __init__(self, world, random, name):
        self.team = draw_team(random, name)
        self.team.children[2:] = []  # each takes a process that loads two SDKs
        children = {member.name: [child.name for child in member.children] for member in self.team.everyone()}
        self.children, self.size = children, len(children)

        def play(agent):
            take_turn(agent, children)

        quirks = {quirk: random.random() < 0.6 for quirk in ("loads", "steers", "http")}
        self.program = Outside(world.folder / "outside" / name, play, **quirks)
        self.program.install(world.home, engine="anthropic", memory_mb=20)

    def play(self, request):
        return Reply("Go on.")

    def faults(self, world, requests, document, notes):
        found = self.program.received("bug")
        if document["status"] != "completed" or not document["response"].startswith("REPORT"):
            found.append(
                f"the lead ended {document['status']}: {document.get('error', document['response'])}"
            )
        if sorted(row["name"] for row in document["agents"][1:]) != sorted([*self.children][1:]):
            found.append(f"other agents were started than were asked for: {document['agents']}")
        return found + mail_faults(self.program, self.children, notes)


def take_turn(agent, children):
    """Runs in the program. It knows only what its session holds."""

    def call(tool, **arguments):
        result = agent.hall(tool, **arguments)
        agent.check_cancelled()  # the call is refused then
        return result or ""

    name = re.search(r"TASK (\w+)", agent.heard[0])[1]
    agent.note({"name": name, "session": agent.id})
    with suppress(Exception):  # the provider fails now and then
        agent.call_model(f"TASK {name}", model="test-model")
    if agent.once(name):
        agent.run(f"{STRAY} sleep 0.1")

    def look_after(child):
        if child not in call("hall_status"):
            call("agent", description="work", prompt=f"TASK {child}", name=child, run_in_background=True)
        known = without_last_words("\n".join(agent.heard))
        has_failed = f'Agent {child} ("work") failed' in known and f"REPORT {child} " not in known
        if has_failed or agent.once(f"greeting-{child}"):
            note = f"NOTE {child} {uuid.uuid4().hex};"
            if call("send_message", to=child, message=note).startswith("Sent"):
                agent.note({"to": child, "text": note})

    while True:
        for child in children[name]:
            look_after(child)
        if not agent.needs_another_step():
            break
    known = without_last_words("\n".join(agent.heard))
    is_done = all(f"REPORT {child} " in known for child in children[name])
    agent.say(f"REPORT {name} {uuid.uuid4().hex};" if is_done else "Waiting for the others.")


def without_last_words(text):
    return re.sub(r"Its last words, unfinished:\n[^\n<]*", "", text)


def mail_faults(program, children, user_notes):
    """An agent's last session has each of its messages once, in a prompt or in the summary."""
    sessions = {note["name"]: note["session"] for note in program.notes if "session" in note}
    lead, found = next(iter(children)), []
    for name in children:
        if name not in sessions:
            return [f"{name} never ran"]
        heard = without_last_words("\n".join(program.heard(sessions[name])))
        senders = "|".join([f"NOTE {name} ", "NOTE user", *(f"REPORT {child} " for child in children[name])])
        mail = Counter(re.findall(rf"(?:{senders})\w+;", heard))
        found += [f"{name} read {text!r} {count} times" for text, count in mail.items() if count > 1]
        owed = [note["text"] for note in program.notes if note.get("to") == name]
        owed += [f"REPORT {child} " for child in children[name]] + (user_notes if name == lead else [])
        found += [f"{name} never read {text!r}" for text in owed if text not in heard]
    return found
