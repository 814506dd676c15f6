"""The immutable serving model: a version joined with a catalogue and the manual changes to it.

`build_model` constructs every model, either from scratch or from the previous one and a patch. The components that few
requests need are built lazily, in cache objects.
"""

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from item2vec.index.catalogue.changes.log import CREATION_FIELD, ChangeLog, filter_by_name, keep_latest_changes
from item2vec.index.catalogue.changes.patching import can_apply_incrementally, patch_product_table
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.text.term_locator import TermLocator, build_term_locators, get_term_ranges_by_column
from item2vec.index.catalogue.text.terms import TERM_VOCABULARY_SCHEMA
from item2vec.index.catalogue.text.title_search import TitleSearch
from item2vec.index.kernels.strings import combine_chunks
from item2vec.index.pipeline.serialization.renderer import JsonRenderer
from item2vec.index.ranking.ranker import Ranker
from item2vec.index.retrieval.similarity.model import SimilarityModel
from item2vec.index.retrieval.similarity.search import SimilarItemSearch
from item2vec.index.retrieval.trending import TrendModel
from item2vec.index.rules.overrides import Overrides
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.customers import CustomerIndex


class TermLocators(NamedTuple):
    """A `TermLocator` for the similarity model's term vocabulary, and one for the ranker's."""

    similarity: TermLocator
    ranker: TermLocator
    column_names: list[str]  # a change to any of these product columns invalidates both

    @classmethod
    def from_products(
        cls, products: pa.Table, similarity_terms: pa.Table, ranker_terms: pa.Table, public_names: Sequence[str]
    ) -> "TermLocators":
        similarity, ranker = build_term_locators(products, [similarity_terms, ranker_terms], public_names)
        term_columns = [*get_term_ranges_by_column(similarity_terms), *get_term_ranges_by_column(ranker_terms)]
        return cls(similarity, ranker, ["item_id", *term_columns])


@functools.cache
def get_empty_term_locators() -> TermLocators:
    """Return the placeholder that a kernel takes when `explain` is off."""
    empty_vocabulary = TERM_VOCABULARY_SCHEMA.empty_table()
    return TermLocators.from_products(pa.table({}), empty_vocabulary, empty_vocabulary, ())


@dataclass
class TermLocatorCache:
    """Empty until the first request with `explain`. Successive models share it while it is valid for them."""

    locators: TermLocators | None = None


@dataclass(frozen=True, repr=False)
class ModelInputs:
    """What a model is built from, apart from the manual changes."""

    version: Version
    catalogue: Catalogue | None = None
    user_secret: bytes = b""
    public_attributes: Sequence[str] = ()
    erased_keys: Container[int] = frozenset()  # of erased customers; the loader adds to it while the model serves
    dropped_attributes: pa.Table | None = None  # the columns of a dropped catalogue that block rules still need


@dataclass(frozen=True, eq=False, repr=False)
class ServingModel:
    """Compared and hashed by identity, so that it can be the key of a weak dictionary."""

    inputs: ModelInputs
    version: Version
    catalogue: Catalogue | None
    dropped_attributes: pa.Table | None

    change_log: ChangeLog  # the manual changes that have been applied
    base_model: "ServingModel | None"  # the model with no changes applied; None in that model itself

    product_table: ProductTable
    filters: AttributeFilters
    renderer: JsonRenderer
    similar_search: SimilarItemSearch
    ranker: Ranker
    trending: TrendModel
    customers: CustomerIndex

    # A `functools.cache` object, keyed by whether titles are indexed. A new object means that ids or titles changed.
    get_title_search: Callable[[bool], TitleSearch]
    term_locator_cache: TermLocatorCache

    @property
    def has_term_locators(self) -> bool:
        return self.term_locator_cache.locators is not None

    def get_term_locators(self) -> TermLocators:
        """Return the term locators, building them on the first call."""
        if self.term_locator_cache.locators is None:
            self.term_locator_cache.locators = TermLocators.from_products(
                self.product_table.products,
                self.similar_search.similarity_model.term_vocabulary,
                self.ranker.term_vocabulary,
                self.filters.public_names,
            )
        return self.term_locator_cache.locators


class ModelPatch(NamedTuple):
    """The difference between the `previous` model and the next one."""

    previous: ServingModel
    change_log: ChangeLog
    product_table: ProductTable
    changed_rows: dict[str, np.ndarray]  # by column name; the rows of new products are under "item_id"

    def get_changed_rows(self, column_names: Iterable[str]) -> np.ndarray:
        """Return the sorted rows that are new, or that changed in any of `column_names`."""
        row_arrays = [self.changed_rows[name] for name in ("item_id", *column_names) if name in self.changed_rows]
        return np.unique(np.concatenate(row_arrays))

    def has_changes(self, column_names: Iterable[str]) -> bool:
        """Return whether a product is new, or a value changed in any of `column_names`."""
        return any(len(self.changed_rows.get(name, ())) for name in ("item_id", *column_names))


def build_model(inputs: ModelInputs, patch: ModelPatch | None = None) -> ServingModel:
    """Build a model. With `patch`, reuse each component of `patch.previous` that the patch does not invalidate.

    Raise `CorruptionError` if the version lacks a table that its ranker needs.
    """
    version, catalogue = inputs.version, inputs.catalogue
    previous = patch.previous if patch else None
    product_table = patch.product_table if patch else ProductTable.from_catalogue(version.parts.items, catalogue)
    filters, renderer, similar_search = _build_attribute_indexes(inputs, product_table.products, patch)
    if previous and similar_search is previous.similar_search:
        ranker = previous.ranker
    else:
        ranker = Ranker(version, similar_search.proxy_rows, has_catalogue=catalogue is not None)
    if patch and not patch.has_changes(["title"]):
        title_search_cache = patch.previous.get_title_search
    else:
        catalogue_parts = catalogue.parts if catalogue else None
        title_search_cache = functools.cache(functools.partial(TitleSearch, product_table.products, catalogue_parts))
    return ServingModel(
        inputs=inputs,
        version=version,
        catalogue=catalogue,
        dropped_attributes=inputs.dropped_attributes,
        change_log=patch.change_log if patch else ChangeLog(Overrides()),
        base_model=(previous.base_model or previous) if previous else None,
        product_table=product_table,
        filters=filters,
        renderer=renderer,
        similar_search=similar_search,
        ranker=ranker,
        trending=previous.trending if previous else TrendModel(version.parts.to_dict()),
        customers=(
            previous.customers if previous else CustomerIndex(version.parts, inputs.user_secret, inputs.erased_keys)
        ),
        get_title_search=title_search_cache,
        term_locator_cache=_select_term_locator_cache(patch),
    )


def _build_attribute_indexes(
    inputs: ModelInputs, products: pa.Table, patch: ModelPatch | None
) -> tuple[AttributeFilters, JsonRenderer, SimilarItemSearch]:
    """Build the components that index the values of `products`, or update only the rows that `patch` changes."""
    if patch is None:
        filters = AttributeFilters(products, inputs.public_attributes)
        similarity_model = SimilarityModel.from_version(inputs.version, inputs.catalogue)
        proxy_links = inputs.catalogue.parts.proxy_links if inputs.catalogue else None
        return (
            filters,
            JsonRenderer(products, filters.public_names, inputs.version.name),
            SimilarItemSearch(similarity_model, inputs.version.parts.faiss_index, products, proxy_links),
        )
    previous = patch.previous
    if products is previous.product_table.products:  # only stock or rules changed
        return previous.filters, previous.renderer, previous.similar_search
    filters = previous.filters.with_updated_rows(products, patch.changed_rows)
    return (
        filters,
        previous.renderer.with_updated_rows(
            products, filters.public_names, patch.get_changed_rows(filters.public_names)
        ),
        previous.similar_search.with_updated_rows(products, patch.get_changed_rows(patch.changed_rows)),
    )


def _select_term_locator_cache(patch: ModelPatch | None) -> TermLocatorCache:
    """Return the previous model's cache if it is filled and still valid, and otherwise an empty one."""
    locators = patch.previous.term_locator_cache.locators if patch else None
    if patch and locators and not patch.has_changes(locators.column_names):
        return patch.previous.term_locator_cache
    return TermLocatorCache()


def apply_change_log(model: ServingModel, log: ChangeLog) -> ServingModel:
    """Return a model with exactly the changes of `log`. If possible, apply only those that `model` lacks."""
    if model.change_log is log:
        return model
    base_model = model.base_model or model
    changes = log.get_changes_since(model.change_log.last_change_id) if model.base_model else None
    if changes is None or not can_apply_incrementally(changes, model.product_table, base_model.product_table):
        previous, changes = base_model, log.get_active_changes(model.catalogue)
    else:
        previous, changes = model, _include_earlier_changes(keep_latest_changes(changes), log, model)
    result = patch_product_table(previous.product_table, changes, base_model.product_table)
    new_rows = np.arange(len(previous.product_table), len(result.product_table))
    changed_rows = {**result.changed_rows, "item_id": new_rows}
    return build_model(model.inputs, ModelPatch(previous, log, result.product_table, changed_rows))


def _include_earlier_changes(changes: pa.Table, log: ChangeLog, model: ServingModel) -> pa.Table:
    """Add the changes in `log` for the ids that `changes` creates. They had no effect while those ids were unknown."""
    created_ids = combine_chunks(filter_by_name(changes, CREATION_FIELD)["item_id"])
    if not len(created_ids):
        return changes
    return keep_latest_changes(pa.concat_tables([changes, log.get_active_changes(model.catalogue, created_ids)]))
