import shutil

import pandas as pd
import pytest

from item2vec import update_catalog
from tests.app.console.sample_values import IMAGE_DATA_URL, XSS_TITLE


@pytest.fixture(scope="module")
def console_store(shop, trained, tmp_path_factory):
    """The synthetic shop, plus an image, an XSS title, a sold-out product, variants and hierarchical values."""
    store = shutil.copytree(trained, tmp_path_factory.mktemp("console") / "store")
    catalogue = pd.read_csv(shop / "catalog.csv", dtype={"item_id": str}).set_index("item_id")
    catalogue["available"] = True
    catalogue.loc["1001", "image"] = IMAGE_DATA_URL
    catalogue.loc["1002", ["title", "image"]] = XSS_TITLE, "javascript:alert(3)"
    catalogue.loc["1003", ["title", "available"]] = "Gone teapot", False
    catalogue.loc[["1004", "1005"], "shelf"] = "Home > Kitchen|Gifts", "Home > Garden"
    catalogue.loc["1006-L", ["parent", "title", "available"]] = "1006", "Jumbo size", True
    catalogue.loc["1006-D", ["parent", "title", "available"]] = "1006", "Draft size", False
    update_catalog(catalogue.reset_index(), store)
    return store
