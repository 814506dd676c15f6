"""Quality of `/similar` on the long tail, against a TF-IDF search of the same content.

python -m benchmarks.similar [attributes] [titles] [no_catalogue]
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.harness import (
    compute_geometric_mean,
    get_dataset_path,
    print_row,
    print_table_header,
    run_selected_parts,
    run_training,
)
from item2vec import Recommender, Store
from item2vec.index.store.parts import VersionParts

SALES_BANDS = {"1-2": (1, 2), "3-9": (3, 9), "10-49": (10, 49), "50+": (50, np.inf)}
QUERIES_PER_BAND = 1500
CATALOGUE_COLUMNS = ["department", "manufacturer_id", "brand", "package_size"]


def load_complete_journey() -> tuple[pd.DataFrame, pd.DataFrame]:
    orders = pd.read_csv(get_dataset_path("complete_journey"), dtype={"product_id": str}).query("quantity > 0")
    return orders, pd.read_csv(get_dataset_path("complete_journey_products"), dtype=str, index_col="product_id")


def load_live_parts(store_path: Path) -> VersionParts:
    store = Store(store_path)
    return store.load_version(store.require_live_name()).parts


def get_served_neighbours(store: Path, item_ids: pd.Index) -> list[list[str]]:
    recommender = Recommender(store)
    return [[entry["item_id"] for entry in recommender.similar(item_id)["items"]] for item_id in item_ids]


def get_embedding_neighbours(store: Path, item_ids: pd.Index) -> list[list[str]]:
    """Return each item's ten nearest neighbours by the cosine of the trained vectors."""
    parts = load_live_parts(store)
    all_ids = pd.Index(parts.items["item_id"].to_pylist())
    return all_ids.to_numpy()[parts.neighbour_rows[all_ids.get_indexer(item_ids), :10]].tolist()


def find_tfidf_neighbours(terms: pd.Series, sales: pd.Series, item_ids: pd.Index) -> list[list[str]]:
    """Return each item's ten nearest neighbours by the TF-IDF cosine of `terms`. Ties are broken by `sales`."""
    matrix = TfidfVectorizer(analyzer=list).fit_transform(terms)
    transposed, tie_breakers = matrix.T.tocsr(), 1e-7 * np.log1p(sales.reindex(terms.index, fill_value=0).to_numpy())
    neighbour_lists = []
    for row in terms.index.get_indexer(item_ids):
        cosines = (matrix[row] @ transposed).toarray()[0] + tie_breakers
        cosines[row] = -1
        neighbour_lists.append(terms.index[np.argpartition(-cosines, 10)[:10]].tolist())
    return neighbour_lists


def report_by_sales_band(title: str, store: Path, sales: pd.Series, terms: pd.Series, categories: pd.Series) -> None:
    """Print each method's share of neighbours in the query item's category. Each series is indexed by item id."""
    labelled_sales = sales[sales.index.isin(categories.dropna().index)].sample(frac=1, random_state=0)
    band_queries = [
        labelled_sales[labelled_sales.between(*band)].index[:QUERIES_PER_BAND] for band in SALES_BANDS.values()
    ]
    category_by_id = categories.to_dict()
    methods = {
        "item2vec": partial(get_served_neighbours, store),
        "content alone": partial(find_tfidf_neighbours, terms, sales),
        "trained vectors alone": partial(get_embedding_neighbours, store),
    }

    def compute_precision(item_ids: pd.Index, neighbour_lists: list[list[str]]) -> float:
        matches = [
            category_by_id[item_id] == category_by_id.get(neighbour)
            for item_id, neighbours in zip(item_ids, neighbour_lists, strict=True)
            for neighbour in neighbours
        ]
        return float(np.mean(matches))

    print_table_header(
        f"{title}: share of ten neighbours in the item's category, by times sold", "method", *SALES_BANDS
    )
    precisions = {}
    for name, find_neighbours in methods.items():
        precisions[name] = np.array([compute_precision(ids, find_neighbours(ids)) for ids in band_queries])
        print_row(name, *precisions[name])
    ratios = precisions["item2vec"] / precisions["content alone"]
    print_row(f"ratio; geometric mean {compute_geometric_mean(ratios):.3f}", *ratios)


def benchmark_attributes(directory: Path) -> None:
    """Evaluate a catalogue that has only `CATALOGUE_COLUMNS`. The categories are held out as labels."""
    orders, products = load_complete_journey()
    store, catalogue_path = directory / "store", directory / "catalog.csv"
    products[CATALOGUE_COLUMNS].to_csv(catalogue_path)
    _, report = run_training(get_dataset_path("complete_journey"), store, "--catalog", catalogue_path)
    records = products[CATALOGUE_COLUMNS].to_dict("records")
    terms = pd.Series(
        [[f"{name}={value}" for name, value in record.items() if pd.notna(value)] for record in records], products.index
    )
    report_by_sales_band("Complete Journey", store, orders.product_id.value_counts(), terms, products.product_category)
    print("\n", report["column_worths"], {name: stage["seconds"] for name, stage in report["stages"].items()})


def benchmark_titles(directory: Path) -> None:
    """Evaluate a small export that has titles: 10,000 orders of Complete Journey, whose only text is product types."""
    orders, products = load_complete_journey()
    basket_ids = orders.basket_id.drop_duplicates().sample(10_000, random_state=0)
    lines = orders[orders.basket_id.isin(basket_ids)].join(products, on="product_id", how="inner")
    lines = lines.dropna(subset=["product_type", "product_category"])
    exports = {
        "Products titled by type and size": lines.assign(
            title=lines.product_type + " " + lines.package_size.fillna("")
        ),
        "Each type as one product": lines.assign(
            title=lines.product_type,
            product_id=lines.groupby(["product_category", "product_type"]).ngroup().astype(str),
        ),
    }
    for name, export in exports.items():
        export = export.drop_duplicates(["basket_id", "product_id"])
        export[["basket_id", "product_id", "title"]].to_csv(directory / "orders.csv", index=False)
        run_training(directory / "orders.csv", directory / name)
        trained_ids = set(load_live_parts(directory / name).items["item_id"].to_pylist())
        export = export[export.product_id.isin(trained_ids)]  # training drops non-products, such as coupons
        items = export.groupby("product_id").first()
        terms = items.title.str.lower().map(re.compile(r"\w+").findall)
        report_by_sales_band(name, directory / name, export.product_id.value_counts(), terms, items.product_category)


def benchmark_no_catalogue(directory: Path) -> None:
    """Measure how many neighbours of active products are rarely sold or inactive, when there is no catalogue."""
    title = "Neighbours of products sold ten times or more, and in the last 30 days"
    print_table_header(title, "shop", "method", "sold twice or less", "not sold for 90 days", "either")
    shop_columns = {
        "complete_journey": ("product_id", "quantity", "transaction_timestamp"),
        "online_retail": ("StockCode", "Quantity", "InvoiceDate"),
    }
    methods = {"item2vec": get_served_neighbours, "trained vectors alone": get_embedding_neighbours}
    for shop, (item_column, quantity_column, time_column) in shop_columns.items():
        orders = pd.read_csv(get_dataset_path(shop), dtype={item_column: str}, parse_dates=[time_column])
        orders = orders[orders[quantity_column] > 0]
        sales = orders[item_column].value_counts()
        idle_days = (orders[time_column].max() - orders.groupby(item_column)[time_column].max()).dt.days
        _, report = run_training(get_dataset_path(shop), directory / shop)
        active_ids = sales.index[(sales >= 10) & (idle_days[sales.index] < 30)]
        query_ids = active_ids.difference(list(report["data"]["not_products"]))
        for name, find_neighbours in methods.items():
            neighbour_ids = np.ravel(find_neighbours(directory / shop, query_ids))
            rare_mask, inactive_mask = sales[neighbour_ids].to_numpy() <= 2, idle_days[neighbour_ids].to_numpy() >= 90
            masks = rare_mask, inactive_mask, rare_mask | inactive_mask
            print_row(shop, name, *(f"{mask.mean():.1%}" for mask in masks))


if __name__ == "__main__":
    run_selected_parts(
        {"attributes": benchmark_attributes, "titles": benchmark_titles, "no_catalogue": benchmark_no_catalogue}
    )
