"""Properties of every list: length, eligibility, unknown ids, fields and serialization."""

import json
import operator
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec import InputError, Recommender, UnknownItemError, train, update_catalog
from item2vec.index.kernels.entries import ENTRY_DTYPE
from item2vec.index.pipeline.ranked_list import RankedList
from item2vec.index.pipeline.serialization.renderer import JsonRenderer
from item2vec.trainer.core.settings import ImportSettings
from item2vec.trainer.jobs.word2vec_import import import_vectors
from tests.support.shops import get_item_ids

IDS = st.integers(1001, 1336).map(str)
CONDITIONS = st.one_of(
    st.tuples(
        st.just("category"), st.sampled_from(["=", "!="]), st.sampled_from(["Tea", "Garden", "Picnic", "Nothing"])
    ),
    st.tuples(st.just("price"), st.sampled_from(["<", "<=", ">", ">=", "!="]), st.sampled_from([6, 8.99, 20, 45.5])),
)
OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "!=": operator.ne}


@pytest.fixture(scope="module")
def recommender(trained):
    return Recommender(trained)


@pytest.fixture(scope="module", params=[False, True], ids=["ranker", "vectors only"])
def shop_with_rules(request, shop, trained, tmp_path_factory):
    """A recommender with every rule action and some sold-out items, and the catalogue with a `served` column."""
    store = shutil.copytree(trained, tmp_path_factory.mktemp("rules") / "store")
    if request.param:
        train(shop / "orders.csv", store, vectors_only=True, force=True, epochs=5)
    recommender = Recommender(store)
    recommender.set_available({str(item): False for item in range(1001, 1337, 7)})
    recommender.add_rule("block", where=["category=Coffee"])
    recommender.add_rule("pin", items=["1001", "1002", "1051", "1200"], position=2)
    recommender.add_rule("pin", where=["price>44"], for_where=["category=Tea"])
    recommender.add_rule("bury", where=["brand=Demo Basics"], lists=["similar", "popular"])
    recommender.add_rule("boost", where=["price<10"], for_where=["category!=Garden"])
    catalogue = pd.read_csv(shop / "catalog.csv", dtype={"item_id": str}).set_index("item_id")
    return recommender, catalogue.assign(served=(np.arange(336) % 7 > 0) & (catalogue.category != "Coffee"))


@given(
    kind=st.sampled_from(["similar", "bought_together", "recommend", "popular"]),
    cart=st.lists(IDS, min_size=1, max_size=5),
    user=st.sampled_from([None, "7", "nobody"]),
    where=st.lists(CONDITIONS, max_size=3),
    options=st.fixed_dictionaries(
        {
            "k": st.integers(1, 100),
            "exclude": st.lists(IDS),
            "diversity": st.sampled_from([0, 0.5]),
            "explain": st.booleans(),
            "repeats": st.booleans(),
        },
        optional={"same": st.just("brand"), "different": st.just("category")},
    ),
)
def test_a_list_holds_exactly_min_k_eligible(shop_with_rules, kind, cart, user, where, options):
    recommender, catalogue = shop_with_rules
    query, arguments = {"recommend": (cart, [cart, user]), "popular": ([], [])}.get(kind, (cart[:1], cart[:1]))
    listed_ids = get_item_ids(
        getattr(recommender, kind)(*arguments, where=["{}{}{}".format(*condition) for condition in where], **options)
    )

    excluded_ids = options["exclude"] if options["repeats"] else options["exclude"] + query
    eligible_mask = catalogue.served & ~catalogue.index.isin(excluded_ids)
    for attribute, operator_symbol, value in where:
        choices = [condition[2] for condition in where if condition[1] == "="]
        eligible_mask &= (
            catalogue[attribute].isin(choices)
            if operator_symbol == "="
            else OPERATORS[operator_symbol](catalogue[attribute], value)
        )
    for name in {"same", "different"} & options.keys() if query else ():
        eligible_mask &= catalogue[options[name]].isin(catalogue[options[name]][query]) == (name == "same")
    assert len(listed_ids) == len(set(listed_ids)) == min(options["k"], eligible_mask.sum())
    assert eligible_mask[listed_ids].all()


def test_a_filtered_approximate_search_finds_distant_items_whether_few_or_many_match(tmp_path):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(200, 16))[np.arange(40_000) % 200] + 0.3 * rng.normal(size=(40_000, 16))).astype("<f4")
    (tmp_path / "in.bin").write_bytes(
        b"40000 16\n" + b"".join(b"%d " % n + row.tobytes() for n, row in enumerate(vectors))
    )
    assert import_vectors(tmp_path / "in.bin", ImportSettings(store=str(tmp_path / "store")))["index"]["kind"] == "ivf"
    nearest = np.argsort(-vectors @ vectors[0] / np.linalg.norm(vectors, axis=1))
    update_catalog(pd.DataFrame({"sku": nearest, "rank": range(40_000)}), tmp_path / "store")
    recommender = Recommender(tmp_path / "store")
    assert get_item_ids(recommender.similar("0", 100, where="rank>=39988")) == list(map(str, nearest[-12:]))
    distant_ids = get_item_ids(recommender.similar("0", 100, where="rank>=20000"))
    assert len(set(distant_ids) & set(map(str, nearest[20_000:]))) == 100
    assert len(set(get_item_ids(recommender.similar("0", 100))) & set(map(str, nearest[1:101]))) >= 98


def test_an_unknown_item_raises_or_falls_back_to_best_sellers(recommender):
    with pytest.raises(UnknownItemError):
        recommender.similar("nothing")
    best_sellers = recommender.popular()["items"]
    assert (
        recommender.similar("nothing", fallback=True)["items"]
        == recommender.recommend(["nothing"], "nobody")["items"]
        == best_sellers
    )
    assert {item["source"] for item in best_sellers} == {"popular"}
    assert recommender.recommend(["1001", "nothing"]) == recommender.recommend(["1001"]) | {"unknown": ["nothing"]}


def test_an_unknown_customer_sets_unknown_user(recommender):
    assert recommender.recommend(["1001"], "nobody") == recommender.recommend(["1001"]) | {"unknown_user": True}
    assert "unknown_user" not in recommender.recommend(["1001"], "7")


def test_ids_may_be_numpy_numbers(recommender):
    assert recommender.similar(np.int64(1001)) == recommender.similar("1001")
    expected = recommender.recommend(["1001", "1002"], "7", exclude=["1003"])
    assert recommender.recommend(np.array([1001, 1002]), np.int32(7), exclude=pd.Series([1003])) == expected


def test_cart_order_and_duplicates_do_not_change_the_list(recommender):
    assert recommender.recommend(["1001", "1100", "1200"]) == recommender.recommend(["1200", "1001", "1100", "1001"])


def test_diversity_increases_the_category_count(recommender):
    def count_categories(diversity):
        return len({item["category"] for item in recommender.similar("1001", 15, diversity=diversity)["items"]})

    assert count_categories(0.9) > count_categories(0)


def test_explain_names_the_cart_item_that_led_to_an_entry(recommender):
    teapot, trowel = (recommender.search(title)[0]["item_id"] for title in ("sage teapot", "sage trowel"))
    attributions = {
        (item["category"], item["explain"]["item_id"])
        for item in recommender.recommend([teapot, trowel], explain=True)["items"]
    }
    assert attributions == {("Tea", teapot), ("Garden", trowel)}


def test_fields_selects_the_returned_attributes(recommender):
    assert set(recommender.popular(fields=["cost", "title"])["items"][0]) == {
        "item_id",
        "score",
        "source",
        "cost",
        "title",
    }
    assert set(recommender.popular()["items"][0]) == {
        "item_id",
        "score",
        "source",
        "title",
        "category",
        "brand",
        "price",
    }


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 101},
        {"where": "price"},
        {"where": "price<cheap"},
        {"where": "title<5"},
        {"same": "size"},
        {"kk": 1},
    ],
)
def test_the_error_names_the_invalid_parameter(recommender, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}: "):
        recommender.similar("1001", **options)


@given(
    st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(str.isprintable).map(str.strip).filter(bool),
    st.floats(-1e6, 1e6, width=32),
)
def test_any_title_and_score_round_trip_through_json(title, score):
    products = pa.table({"item_id": ["a", title], "title": [None, f"\n\x00{title}\\"], "price": [1.5, None]})
    ranked = RankedList(np.array([(1, score, 0), (0, 0, 3)], ENTRY_DTYPE))
    items = json.loads(JsonRenderer(products, ["title", "price"], "v").render_list(ranked, None))["items"]
    assert items == [
        {"item_id": title, "score": pytest.approx(score, abs=1e-6), "source": "vectors", "title": f"\n\x00{title}\\"},
        {"item_id": "a", "score": 0, "source": "popular", "price": 1.5},
    ]


def test_products_with_rising_sales_trend_without_being_best_sellers(recommender):
    trending = recommender.trending(3, fill=False)
    assert [(item["category"], item["title"].split()[0]) for item in trending["items"]] == [("Picnic", "Mustard")] * 3
    assert get_item_ids(trending)[0] != get_item_ids(recommender.popular())[0]
