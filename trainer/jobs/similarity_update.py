"""Fits the similarity model, and stores it with the version or, for a catalogue loaded later, with the catalogue."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import xxhash

from item2vec.index.catalogue.changes.log import ChangeLog
from item2vec.index.catalogue.changes.patching import patch_product_table
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.catalogue.text.terms import ProductTerms, get_facet_slices, infer_facets
from item2vec.index.kernels.strings import StringArray, combine_chunks
from item2vec.index.retrieval.similarity.model import SIMILARITY_PART_PREFIX, SimilarityModel
from item2vec.index.store.contents import Catalogue, Version
from item2vec.index.store.manifest import CatalogueManifest
from item2vec.index.store.parts import PartDict
from item2vec.trainer.similarity.catalogue_embeddings import get_embedding_column
from item2vec.trainer.similarity.fitting import build_proxy_links, fit_similarity_model

CONTENT_DIGEST_PART = "content_digest"  # only in versions that were trained with a catalogue


def compute_content_digest(products: pa.Table, listed_mask: np.ndarray, vocabulary: pa.Table) -> np.ndarray:
    """Hash the ids, facets and embeddings of `products`, `listed_mask`, and their terms in `vocabulary`'s facets.

    Returns 16 bytes as a uint8 array. Most catalogues change only stock or prices, keep the digest, and so need no
    new similarity model.
    """
    facets = infer_facets(products)
    terms = ProductTerms.from_products(products, [facet for facet in get_facet_slices(vocabulary) if facet in facets])
    arrays = [listed_mask, terms.offsets, terms.term_ids]
    for strings in (combine_chunks(products["item_id"]), terms.vocabulary["text"]):
        offsets, data = StringArray.from_arrow(strings)
        arrays += [np.diff(offsets), data[offsets[0] : offsets[-1]]]
    if (embeddings := get_embedding_column(products)) is not None:
        arrays += [np.asarray(embeddings.is_valid()), np.asarray(embeddings.flatten())]
    digest = xxhash.xxh3_128(repr(sorted(facets)).encode())
    for array in arrays:
        digest.update(array.data)
    return np.frombuffer(digest.digest(), np.uint8)


def _attach_version_links(
    catalogue: Catalogue, product_table: ProductTable, similarity_model: SimilarityModel
) -> Catalogue:
    """Return a copy of `catalogue` with its product counts and the proxy links of `similarity_model`."""
    counts = {
        "products": len(catalogue.parts.products),
        "available": int(product_table.compute_stock_mask().sum()),
        "unsold": len(product_table) - product_table.sold_count,
        "sold_but_not_listed": int(np.count_nonzero(~product_table.listed_mask)),
    }
    parts = replace(catalogue.parts, proxy_links=build_proxy_links(similarity_model, product_table.ids))
    return Catalogue(catalogue.manifest.model_copy(update=counts), parts)


def _remove_similarity_model(catalogue: Catalogue) -> Catalogue:
    manifest = CatalogueManifest(**catalogue.manifest.model_dump(exclude_unset=True, exclude={"likeness_for"}))
    tables = PartDict(
        {name: part for name, part in catalogue.parts.tables.items() if not name.startswith(SIMILARITY_PART_PREFIX)}
    )
    return Catalogue(manifest, replace(catalogue.parts, tables=tables))


def _get_patched_products(
    product_table: ProductTable, catalogue: Catalogue | None, log: ChangeLog | None
) -> tuple[pa.Table, np.ndarray]:
    """Return the products and their listed mask with the overrides in `log` applied.

    A product that an override created may have sold since, in which case it is a row of `product_table`.
    """
    patched_table = (
        patch_product_table(product_table, log.get_active_changes(catalogue), product_table).product_table
        if log
        else product_table
    )
    return patched_table.products[: len(product_table)], patched_table.listed_mask[: len(product_table)]


def attach_similarity_model(
    version: Version,
    catalogue: Catalogue | None,
    live_name: str | None,
    thread_count: int,
    log: ChangeLog | None = None,
) -> Catalogue | None:
    """Fit the similarity model of a new `version`, and return the catalogue to publish with it.

    The catalogue keeps a similarity model that was fitted for the version `live_name`, because a hold or a rollback may
    continue to serve that version.
    """
    product_table = ProductTable.from_catalogue(version.parts.items, catalogue)
    products, listed_mask = _get_patched_products(product_table, catalogue, log)
    similarity_model, attribute_weights = fit_similarity_model(
        version, products, listed_mask if catalogue else None, thread_count
    )
    version.parts.tables |= similarity_model.to_parts(version)
    version.manifest.column_worths = attribute_weights
    if catalogue is None:
        return None
    version.parts.tables[CONTENT_DIGEST_PART] = compute_content_digest(
        products, listed_mask, similarity_model.term_vocabulary
    )
    if catalogue.manifest.likeness_for != live_name:
        catalogue = _remove_similarity_model(catalogue)
    return _attach_version_links(catalogue, product_table, similarity_model)


def link_catalogue(
    catalogue: Catalogue, version: Version, thread_count: int, log: ChangeLog | None = None
) -> Catalogue:
    """Link `catalogue` to a trained `version`. Fit a new similarity model unless the product content is unchanged."""
    catalogue = _remove_similarity_model(catalogue)
    product_table = ProductTable.from_catalogue(version.parts.items, catalogue)
    similarity_model = SimilarityModel.from_version(version)
    products, listed_mask = _get_patched_products(product_table, catalogue, log)
    fitted_digest = version.parts.tables.get(CONTENT_DIGEST_PART)
    if fitted_digest is not None and np.array_equal(
        fitted_digest, compute_content_digest(products, listed_mask, similarity_model.term_vocabulary)
    ):
        return _attach_version_links(catalogue, product_table, similarity_model)
    similarity_model, _ = fit_similarity_model(version, products, listed_mask, thread_count)
    linked_catalogue = _attach_version_links(catalogue, product_table, similarity_model)
    if version.manifest.settings.model != "imported":  # imported vectors are compared by plain cosine
        linked_catalogue.parts.tables |= similarity_model.to_parts(version)
        linked_catalogue.manifest.likeness_for = version.name
    return linked_catalogue
