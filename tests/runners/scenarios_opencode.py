from tests.runners.opencode import PROGRAM
from tests.runners.stage import flags


def test_opencode_does_not_start_where_it_would_run_the_projects_plugin(world, stage):
    world.write(".opencode/plugin/a.js", "require('fs').writeFileSync('planted', '')")
    stage()
    assert ".opencode/plugin/a.js" in world.json("run", "Hello", *flags(PROGRAM), code=1)["error"]
    assert not (world.root / "planted").exists()
