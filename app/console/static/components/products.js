// Product links, thumbnails and lists.

import { hasKey } from "../core/auth.js";
import { h } from "../core/dom.js";
import { formatMoney, getItemTitle } from "../core/format.js";
import { buildRouteUrl } from "../core/router.js";
import { renderExplanation, renderScore } from "./explanations.js";
import { renderBadge, renderEmptyState } from "./layout.js";

const MAX_INITIALS = 2;

export const renderItemLink = (id, text = id) => h("a", { href: buildRouteUrl("item", { id }) }, text);
export const renderUnavailableBadge = (item) => item.available === false && renderBadge("not shown", "warning");

// Render a link to the product, or its plain id if it is not in `products`, a Map from `fetchProductsById`.
export const renderProductLink = (id, products) =>
  products.has(id) ? renderItemLink(id, getItemTitle(products.get(id))) : id;

export function formatNoMatchesMessage(query) {
  return `Nothing matches “${query}”.${hasKey() ? "" : " Sold-out and hidden products are found only with a key."}`;
}

export function formatProductDetails({ item_id: itemId, category, brand, price }) {
  return [itemId, category, brand, typeof price === "number" ? formatMoney(price) : price].filter(Boolean).join(" · ");
}

// Hash `text` to a hue in degrees, so that the placeholder thumbnails of one category share a colour.
function hashToHue(text) {
  return [...String(text)].reduce((hash, character) => (hash * 31 + character.codePointAt(0)) % 360, 7);
}

export function renderThumbnail(item) {
  const initials = getItemTitle(item)
    .trim()
    .split(/\s+/)
    .slice(0, MAX_INITIALS)
    .map(([initial]) => initial)
    .join("")
    .toUpperCase();
  const style = { "--hue": hashToHue(item.category ?? getItemTitle(item)) };
  const placeholder = h("span.picture", { "aria-hidden": true, style, "data-initials": initials });
  if (!/^(https?:|data:image\/)/.test(item.image ?? "")) return placeholder;
  return h("img.picture", {
    src: item.image,
    alt: "",
    loading: "lazy",
    onerror: ({ target }) => target.replaceWith(placeholder),
  });
}

// Render `items` as a list. `getQueryItemTitle(id)` returns the title of the query item that an explanation refers to,
// or null for the current page's product. `renderTrailing(item)` renders the end of each row.
export function renderProductList(
  items,
  { getQueryItemTitle = () => null, renderTrailing = renderScore, emptyText = "No product is eligible." } = {},
) {
  const renderEntry = (item) =>
    h(
      "li",
      {},
      renderThumbnail(item),
      h(
        "div",
        {},
        item.unknown ? h("span", {}, item.item_id) : renderItemLink(item.item_id, getItemTitle(item)),
        !item.unknown && h("small.facts", {}, formatProductDetails(item)),
        item.explain && renderExplanation(item, getQueryItemTitle(item.explain.item_id)),
      ),
      item.unknown ? renderBadge("unknown id", "bad") : renderUnavailableBadge(item),
      renderTrailing(item),
    );
  return items.length ? h("ul.items", {}, items.map(renderEntry)) : renderEmptyState(emptyText);
}
