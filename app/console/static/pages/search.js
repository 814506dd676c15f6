// Items page: product search.

import { createField } from "../components/form.js";
import { renderCard, renderHeading, renderNote } from "../components/layout.js";
import { formatNoMatchesMessage, renderProductList } from "../components/products.js";
import { createButton } from "../core/action.js";
import { MAX_QUERY_CHARACTERS, getJson } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { debounce, h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { updateRouteParameters } from "../core/router.js";

const PAGE_SIZE = 20;
const MAX_ITEMS_PER_REQUEST = 100;
const MAX_COUNTED_MATCHES = 1000;

// Fetch up to `limit` matches of `query`, in as many requests as necessary.
async function searchItems(query, limit) {
  const items = [];
  let total = limit;
  while (items.length < Math.min(limit, total)) {
    const response = await getJson("items", {
      q: query,
      k: Math.min(limit - items.length, MAX_ITEMS_PER_REQUEST),
      offset: items.length,
    });
    items.push(...response.items);
    total = response.total;
  }
  return { items, total };
}

function formatResultSummary(query, displayedCount, total) {
  if (!query) return "Best sellers";
  const matchesText = `${formatCount(total)}${total < MAX_COUNTED_MATCHES ? "" : " or more"} ${total === 1 ? "match" : "matches"}`;
  return displayedCount < total ? `${formatCount(displayedCount)} of ${matchesText}` : matchesText;
}

export function renderSearchPage(parameters) {
  let limit = Math.max(Number(parameters.get("shown")) || 0, PAGE_SIZE);
  const searchInput = h("input.large", {
    type: "search",
    value: parameters.get("q"),
    placeholder: "A title or an id",
    maxlength: MAX_QUERY_CHARACTERS,
  });

  const showMore = () => {
    limit += PAGE_SIZE;
    return resultsRegion.refresh();
  };
  const resultsRegion = createAsyncRegion(async () => {
    const query = searchInput.value.trim();
    updateRouteParameters("", { ...(query && { q: query }), ...(limit > PAGE_SIZE && { shown: limit }) });
    const { items, total } = await searchItems(query, limit);
    return [
      total > 0 && renderNote(formatResultSummary(query, items.length, total)),
      h("div.grid", {}, renderProductList(items, { emptyText: query ? formatNoMatchesMessage(query) : undefined })),
      items.length < total && h("div.centred", {}, createButton("Show more", showMore)),
    ];
  });
  searchInput.addEventListener(
    "input",
    debounce(() => {
      limit = PAGE_SIZE;
      resultsRegion.refresh();
    }),
  );
  return [
    renderHeading("Items", "Open a product to see what is shown beside it, and why."),
    renderCard(null, createField("Search items", searchInput), resultsRegion),
  ];
}
