"""The search tools in a large repository, beside ripgrep."""

import json
import shutil
import subprocess
import time
from functools import partial

from tests.bench.large_repository import FILES, large_repository, source_path
from tests.bench.model import Answer
from tests.bench.site import Site, medians

IGNORED = "__pycache__/\n*.py[cod]\n*.log\n.coverage.*\n/build/\n.venv\n"
# For each: the tool's call, a part of its result, and ripgrep's arguments for the same search.
SEARCHES = {
    "grep, rare": ("grep", {"pattern": f"marker_{FILES - 1}_here"}, source_path(FILES - 1), ["-l"]),
    "grep, rare regex": ("grep", {"pattern": r"marker_7\d7_\w+$"}, source_path(797), ["-l"]),
    "grep, absent": ("grep", {"pattern": "marker_none"}, "No matches found", ["-l"]),
    "grep, common": ("grep", {"pattern": "return value"}, "There is more", ["-l"]),
    "glob": ("glob", {"pattern": "**/*.py"}, "More files match", ["--files", "--sortr=modified", "-g"]),
}


def search(model, options):
    if not (rg := shutil.which("rg")):
        yield "left out: install ripgrep"
        return
    with Site(model) as site, Site(model, options.baseline) as old:
        large_repository(site)
        site.write(".gitignore", IGNORED)
        site.env["PATH"] += f":{rg.removesuffix('/rg')}"
        site.allow()
        (site.home / ".claude/settings.json").write_text(
            json.dumps({"permissions": {"deny": ["Read(.env)"]}})
        )
        old.root, old.env["HOME"] = site.root, site.env["HOME"]
        released = _tools(old)
        found = medians(min(options.runs, 5), ours=partial(_tools, site), theirs=partial(_ripgrep, site, rg))
    for name, ours in found["ours"].items():
        theirs, target = found["theirs"][name], " (target 1.5)" * name.startswith("grep")
        yield (
            f"{name}: {ours * 1000:.0f} ms, {ours / theirs:.2f} x ripgrep's {theirs * 1000:.0f} ms{target}, "
            f"{ours / released[name]:.2f} x the baseline's {released[name] * 1000:.0f} ms"
        )


def _tools(site):
    """Each is timed from the model's answer to its next request."""
    requests, calls = [], [(tool, arguments) for tool, arguments, _, _ in SEARCHES.values()]

    async def script(asked):
        requests.append(asked)
        return Answer(calls=calls[asked.steps : asked.steps + 1], text="Searching.")

    site.model.script = script
    site.check(site.launch("hall", "run", "Search"))
    for (_, _, expected, _), asked in zip(SEARCHES.values(), requests[1:], strict=True):
        assert expected in asked.last, asked.last[:500]
    return {name: requests[step + 1].at - requests[step].at for step, name in enumerate(SEARCHES)}


def _ripgrep(site, rg):
    seconds = {}
    for name, (_, arguments, _, flags) in SEARCHES.items():
        command, began = [rg, *flags, arguments["pattern"], "."], time.monotonic()
        assert subprocess.run(command, cwd=site.root, env=site.env, capture_output=True).returncode in (0, 1)
        seconds[name] = time.monotonic() - began
    return seconds


ROWS = (search,)
