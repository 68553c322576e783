import argparse
import multiprocessing
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from raider_worker.system.portability import PORTABLE
from tests.chaos.builders import Builders
from tests.chaos.delivery import MODES, Delivery, connect
from tests.chaos.disk import disk_for, enter_namespace
from tests.chaos.night import Night
from tests.chaos.outsiders import Outsiders
from tests.chaos.queue import Queue
from tests.chaos.round import Round
from tests.chaos.verdict import Reporters
from tests.chaos.workflow import Workflow
from tests.support import preloaded
from tests.support.forges.gitlab import FakeGitLab
from tests.support.git import make_repository
from tests.support.model import ModelServer
from tests.support.world import World

FORKING = multiprocessing.get_context("fork")
NEXT_ROUND = FORKING.Value("q")


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=sys.modules[__package__].__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the teams and the faults, not the timing")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--first", type=int, default=1, help="the round to begin with, to repeat one")
    parser.add_argument("--deliver", choices=MODES, help="makes every round a delivery of this kind")
    parser.add_argument("--workflow", action="store_true", help="makes every round a workflow")
    parser.add_argument("--outside", action="store_true", help="makes every team one of outside agents")
    parser.add_argument("--fork", action="store_true", help="forks most processes, which saves time")
    parser.add_argument("--jobs", type=int, default=1, help="workspaces that play rounds side by side")
    arguments = parser.parse_args()

    enter_namespace()
    NEXT_ROUND.value = arguments.first
    if arguments.jobs == 1:
        tallies = [play_rounds(arguments)]
    else:
        if arguments.fork and not PORTABLE:
            preloaded.connect()  # one interpreter serves all the jobs
        with ProcessPoolExecutor(arguments.jobs, FORKING) as pool:
            tallies = list(pool.map(play_rounds, [arguments] * arguments.jobs))
    tally = sum(tallies, Counter())
    print(f"{arguments.rounds} rounds passed:", ", ".join(f"{n} {what}" for what, n in sorted(tally.items())))


def take_numbers(end):
    """The rounds that no other job has taken."""
    while True:
        with NEXT_ROUND.get_lock():
            number, NEXT_ROUND.value = NEXT_ROUND.value, NEXT_ROUND.value + 1
        if number >= end:
            return
        yield number


def play_rounds(arguments):
    world = World(Path(tempfile.mkdtemp(prefix="hall-chaos-")), forks=arguments.fork)
    disk = disk_for(world, megabytes=32 + arguments.rounds // arguments.jobs * min(arguments.jobs, 2))
    print(f"The full disk is {disk.kind}.", flush=True)
    world.allow("Bash")
    make_repository(world.root, {"mine": ""})
    world.write("mine", "not committed")
    (world.folder / "effects").touch()  # the count of commands must not suffer from the full disk
    (world.root / "effects").symlink_to(world.folder / "effects")
    world.write(".raider-hall.yml", Round.HALL_FILE)
    tally, end = Counter(), arguments.first + arguments.rounds
    try:
        with ModelServer(None) as server, FakeGitLab(world.folder / "forge") as site:
            world.env |= server.env
            connect(world, site)
            world.hall("start", "--daemon")
            for number in take_numbers(end):
                world.forks = arguments.fork and number % 13 > 0  # so that kills also meet slow starts
                dice = random.Random(f"{arguments.seed}/{number}")
                setting = world, server, disk, dice, f"r{number}", tally
                faults = play_round(played := choose_round(number, setting, site, arguments))
                if faults:
                    history = f"Disruptions: {', '.join(played.disruptions)}"
                    print(f"round {number}: FAILED", *faults, history, sep="\n  ", flush=True)
                    print(f"  Its workspace is kept in {world.root}", flush=True)
                    sys.exit(1)
                print(f"round {number}: ok", flush=True)
            world.hall("stop")
            tally["half-made updates rolled back after a kill"] = world.log().count("It is rolled back")
    finally:
        NEXT_ROUND.value = end  # after a failure, the other jobs only finish their rounds
        world.close()
        disk.close()
    shutil.rmtree(world.folder)
    return tally


def choose_round(number, setting, site, arguments):
    mode = arguments.deliver
    if arguments.outside or (number % 12 == 7 and not (mode or arguments.workflow)):
        return Outsiders(*setting)
    if arguments.workflow or (number % 6 == 5 and not mode):
        return Workflow(*setting)
    if mode or (number % 4 == 0 and number % 3):
        return Delivery(*setting, site=site, mode=mode or MODES[(number // 4 - number // 12 - 1) % 3])
    game = Reporters if number % 2 else Queue if number % 24 in (6, 10, 22) else Builders
    return (Round if number % 3 else Night)(*setting, game)


def play_round(game):
    try:
        faults = game.run()
    except (AssertionError, subprocess.TimeoutExpired) as error:
        return [str(error), *game.server.rejected[:3]]
    return [*faults, "a traceback in the Hall's log"] if "Traceback" in game.world.log() else faults


main()
