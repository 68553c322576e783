"""A team whose branches do not conflict, so that several wait behind a slow check. One fails it at first."""

from tests.chaos.builders import Builders
from tests.chaos.team import heard, name_in


class Queue(Builders):
    CHECK = "sleep 0.7; ! cat {name}/bad 2>/dev/null"

    def __init__(self, world, random, name):
        super().__init__(world, random, name)
        self.files = ["mine", f"{name}/*"]
        count = random.randint(4, 6)
        self.blockers = {number: [] for number in range(1, count + 1)}
        self.size, self.culprit = 3 * count, random.randint(1, count)

    def work(self, number, request):
        name, has_tried = self.name, any(tool == "task_update" for tool, _ in request.calls)
        mistake = f"rm -f {name}/bad" if has_tried else f"echo SPOILED > {name}/bad"
        return f"mkdir -p {name}; touch {name}/{number}; {mistake if number == self.culprit else ''}"

    def passes_check(self, root, tip, files):
        return "bad" not in files

    def damage(self, world):
        return "the checkout has a file that fails the check" * (world.root / self.name / "bad").exists()

    def faults(self, world, requests, document, notes):
        told = {name_in(request) for request in requests if "SPOILED" in heard(request)}
        innocent = sorted(told - {self.name, str(self.culprit)})
        blamed = [f"b{number} was sent the failure of b{self.culprit}" for number in innocent]
        return super().faults(world, requests, document, notes) + blamed
