"""The fused kernels against the general steps, for the options that are declared as fused."""

import random
import shutil

import pytest

from item2vec import Recommender
from item2vec.index.pipeline.requests.activity import RealtimeActivity
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.pipeline.requests.options import FUSED_SOURCES
from tests.index.pipeline.option_examples import EXAMPLE_VALUES, ITEM_IDS, patch_products

FUSED_KINDS = {name: kind for name, kind in LIST_KINDS.items() if kind.primary_source in FUSED_SOURCES}
OPTION_PROBABILITY = 0.4
RULES = {
    "no rules": [],
    "unconditional rules": [
        {"action": "block", "where": ["price<6"]},
        {"action": "boost", "where": ["price>30"], "factor": 1.5},
        {"action": "pin", "items": ["1005"], "position": 3},
        {"action": "bury", "items": ["1020"]},
    ],
    "conditional rules": [
        {"action": "pin", "items": ["1300"], "for_items": ["1001"]},
        {"action": "bury", "where": ["price<20"], "for_where": ["category=Garden"]},
        {"action": "boost", "where": ["price<20"], "for_where": ["category=Tea"], "factor": 3},
        {"action": "block", "where": ["price<20"], "lists": ["popular"]},
    ],
}


@pytest.fixture(scope="module", params=RULES)
def snapshot(request, trained, tmp_path_factory):
    recommender = Recommender(shutil.copytree(trained, tmp_path_factory.mktemp("fused") / "store"))
    patch_products(recommender)
    for rule in RULES[request.param]:
        recommender.add_rule(**rule)
    return recommender.snapshot


def get_fused_options(kind):
    return [name for name, paths in kind.options_class.get_fast_paths().items() if kind.primary_source in paths.fused]


def make_random_request(kind, rng, **fixed_parameters):
    """Return a request with `fixed_parameters`, random ids, and a random subset of the fused options."""
    parameters = {
        name: rng.choice(EXAMPLE_VALUES[name]) for name in get_fused_options(kind) if rng.random() < OPTION_PROBABILITY
    }
    if parameters.get("user_id", "nobody") != "nobody":
        parameters["user_id"] = str(rng.randint(1, 500))
    if "user_id" not in parameters:
        parameters.pop("purchased", None)
    if "purchased" in fixed_parameters:
        parameters["user_id"] = str(rng.randint(1, 500))
    if kind.has_parameter("item_id"):
        parameters["item_id"] = f" {rng.choice(ITEM_IDS)}"
    else:
        parameters["items"] = rng.choices([*ITEM_IDS, "unknown", "1001\0"], k=rng.choice([0, 1, 2, 5]))
    if kind.has_parameter("candidates"):
        parameters["candidates"] = rng.choices([*ITEM_IDS, "unknown"], k=rng.choice([0, 1, 20, 60]))
    return kind.build_request(**parameters | fixed_parameters)


def check_request(snapshot, request, rng):
    """Assert that the response equals that of the general steps, and return whether a fused kernel produced it."""
    include_private = rng.random() < 0.5
    purchases = [(rng.choice(ITEM_IDS), snapshot.model.version.manifest.data.newest_event + 60)] * rng.randint(0, 1)
    activity = RealtimeActivity(rng.sample(ITEM_IDS, rng.choice([0, 0, 2])), purchases)
    body, ranked = snapshot.execute_request(request, include_private, activity)
    expected = snapshot.compute_list(request, include_private, activity)
    assert body == snapshot.render_list(expected, request.options, include_private)
    return ranked is None


@pytest.mark.parametrize("kind", LIST_KINDS.values(), ids=LIST_KINDS)
def test_every_option_declares_its_fast_paths_and_has_examples(kind):
    declarations = kind.options_class.get_fast_paths()
    assert declarations.keys() == kind.options_class.model_fields.keys()
    assert declarations.keys() <= EXAMPLE_VALUES.keys()
    assert {source for paths in declarations.values() for source in paths.fused} <= set(FUSED_SOURCES)


@pytest.mark.parametrize("kind", FUSED_KINDS.values(), ids=FUSED_KINDS)
def test_fused_kernels_match_the_general_steps_on_random_requests(snapshot, kind):
    rng = random.Random(0)
    assert sum(check_request(snapshot, make_random_request(kind, rng), rng) for _ in range(300)) >= 75


@pytest.mark.parametrize(
    ("kind_name", "option"),
    [(name, option) for name, kind in FUSED_KINDS.items() for option in kind.options_class.model_fields],
)
def test_an_option_is_fused_exactly_if_it_is_declared_as_fused(snapshot, kind_name, option):
    kind, rng = FUSED_KINDS[kind_name], random.Random(0)
    requests = [make_random_request(kind, rng, **{option: value}) for value in EXAMPLE_VALUES[option] * 20]
    fused_count = sum(check_request(snapshot, request, rng) for request in requests)
    assert (fused_count > 0) == (option in get_fused_options(kind))


@pytest.mark.parametrize("flag", ["use_best_sellers", "keeps_caller_order"])
def test_an_experiment_baseline_takes_the_general_steps(snapshot, flag):
    request, rng = LIST_KINDS["rank"].build_request(items=["1300"], candidates=ITEM_IDS[30:40]), random.Random(0)
    assert snapshot.execute_request(request, True)[1] is None
    assert not check_request(snapshot, request._replace(**{flag: True}), rng)
