"""The share of the demo's input tokens that the provider reads from its cache."""

from raider_worker.system.bundled_files import SHARE
from tests.bench.baseline import installed_commit
from tests.bench.caching_model import CachingModel
from tests.bench.site import Site

READ_PRICE, WRITE_PRICE = 0.1, 1.25  # of a plain input token's


def cache(_, options):
    ours, theirs = _demo(None), _demo(options.baseline)
    yield f"{_summary(ours)} (target: 85% read)"
    yield f"the baseline, on its own demo: {_summary(theirs)}"
    for agent in dict.fromkeys(bill.agent for bill in ours):
        own = [bill for bill in ours if bill.agent == agent]
        yield f"{agent}: {_share(own):.1%} of {_tokens(own):,} tokens in {len(own)} calls"


def _demo(commit):
    share = next(installed_commit(commit).parent.glob("lib/*/*/raider_worker/_share")) if commit else SHARE
    files = (share / "packs/team/agents").glob("*.md")
    prompts = {file.stem: file.read_text().split("---\n")[2].partition("\n")[0] for file in files}
    with CachingModel(share / "demo/rules.yml", prompts) as model, Site(model, commit) as site:
        # It ends well only if the goal's tests pass on the merged work.
        site.check(site.launch("hall", "demo", "--live", "--engine", "anthropic"))
    return model.bills


def _summary(bills):
    return (
        f"{_share(bills):.1%} of {_tokens(bills):,} input tokens are read from the cache, "
        f"and the input costs {_cost(bills) / _tokens(bills):.2f} x its price without one"
    )


def _tokens(bills):
    return sum(bill.read + bill.written + bill.plain for bill in bills)


def _share(bills):
    return sum(bill.read for bill in bills) / _tokens(bills)


def _cost(bills):
    return sum(READ_PRICE * bill.read + WRITE_PRICE * bill.written + bill.plain for bill in bills)


ROWS = (cache,)
