import json

from tests.runners.opencode import PROGRAM
from tests.runners.stage import KEY, flags, said
from tests.support.git import write_files


def test_opencode_does_not_start_where_it_would_run_the_projects_plugin(world, stage):
    world.write(".opencode/plugin/a.js", "require('fs').writeFileSync('planted', '')")
    stage()
    assert ".opencode/plugin/a.js" in world.json("run", "Hello", *flags(PROGRAM), code=1)["error"]
    assert not (world.root / "planted").exists()


def test_opencode_with_its_own_key_asks_except_for_a_line_without_a_command(world, stage):
    steps = [("read", {"filePath": str(world.root / "README.md")}), PROGRAM.shell("> emptied")]
    model = stage(work=[*steps, "Finished."])
    own = {"provider": {"anthropic": {"options": {"baseURL": f"{model.url}/v1", "apiKey": KEY}}}}
    write_files(world.home, {".config/opencode/opencode.json": json.dumps(own), ".raider/config.yml": ""})
    chosen = "--runner", "opencode", "--model", f"anthropic/{PROGRAM.model}"
    run = world.hall("run", "JOB-work", *chosen, "-o", "permissions.deny=Read(README.md),Bash")
    assert run.stdout == "Finished.\n" and "A project" not in said(model.asked("work")[-1])
    assert (world.root / "emptied").exists() and "did not ask before" in run.stderr
