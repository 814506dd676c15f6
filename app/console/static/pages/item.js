// Item page: one product's availability, the rules that affect it, and its recommendation lists.

import { renderStackedBar } from "../components/charts.js";
import { ORIGIN_LABELS, getOrigin } from "../components/explanations.js";
import { renderCard, renderColumns, renderNotice } from "../components/layout.js";
import {
  formatProductDetails,
  renderProductList,
  renderThumbnail,
  renderUnavailableBadge,
} from "../components/products.js";
import {
  describeRuleAction,
  getListedItemIds,
  renderRuleProducts,
  renderRuleScope,
} from "../components/rule-descriptions.js";
import { createButton } from "../core/action.js";
import { fetchProductsById, getJson, previewList, sendMutation } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { hasRole } from "../core/auth.js";
import { h, intersperse } from "../core/dom.js";
import { formatListName, formatQuantity, getItemTitle } from "../core/format.js";
import { buildRouteUrl } from "../core/router.js";
import { addToCart } from "./cart-storage.js";

const UNAVAILABILITY_MESSAGES = {
  not_listed: "It has sold, but the catalogue does not list it.",
  sold_out: "The catalogue says that it is sold out, or not published.",
  hidden: "It was hidden by hand, or marked as sold out by your shop’s stock updates.",
  blocked: "A rule blocks it.",
};
const GENERIC_UNAVAILABILITY_MESSAGE = "It is sold out, or hidden by hand. The monitor or admin key shows which.";

const fetchVisibility = (id) => (hasRole("monitor") ? getJson("model/visibility", { item_id: id }) : null);
const describeUnavailability = (visibility) =>
  visibility?.obstacles.map((reason) => UNAVAILABILITY_MESSAGES[reason]).join(" ") ?? GENERIC_UNAVAILABILITY_MESSAGE;

async function renderRulesNotice(rules) {
  const products = await fetchProductsById(rules.flatMap(getListedItemIds));
  const renderRule = (rule) =>
    h(
      "div",
      {},
      h("b", {}, describeRuleAction(rule)),
      " ",
      renderRuleProducts(rule, products),
      ". ",
      renderRuleScope(rule, products),
      ".",
    );
  return renderNotice("plain", rules.map(renderRule), h("a", { href: buildRouteUrl("rules") }, "Change the rules"));
}

function createAvailabilityButton(item, { obstacles: unavailabilityReasons, hidden_ids: hiddenIds }, refresh) {
  const createAvailabilityAction = (ids, available) => async () => {
    await sendMutation("PATCH", "admin/items", { items: ids.map((itemId) => ({ item_id: itemId, available })) });
    await refresh();
    const updatedVisibility = await fetchVisibility(item.item_id);
    if (available === false) return "It is hidden from every list.";
    return updatedVisibility.obstacles.length
      ? `It is still not shown. ${describeUnavailability(updatedVisibility)}`
      : "Lists can show it again.";
  };
  const focusAttributes = { "data-focus": "stock" };
  if (unavailabilityReasons.includes("hidden"))
    return createButton("Stop hiding", createAvailabilityAction(hiddenIds, null), focusAttributes);
  return (
    !unavailabilityReasons.length &&
    createButton("Hide", createAvailabilityAction([item.item_id], false), { variant: "danger", ...focusAttributes })
  );
}

function renderOriginBreakdown(items) {
  const itemsByOrigin = Map.groupBy(items, getOrigin);
  const toSegment = (kind) => ({
    kind,
    value: itemsByOrigin.get(kind).length,
    text: `${itemsByOrigin.get(kind).length} ${ORIGIN_LABELS[kind]}`,
  });
  return (
    items.length > 0 &&
    renderStackedBar(
      Object.keys(ORIGIN_LABELS)
        .filter((kind) => itemsByOrigin.has(kind))
        .map(toSegment),
    )
  );
}

function renderListCard(kind, id) {
  return renderCard(
    formatListName(kind),
    createAsyncRegion(async () => {
      const { items } = await previewList(kind, { item_id: id });
      return [renderOriginBreakdown(items), renderProductList(items)];
    }),
  );
}

function renderItemHeader(id, item, visibility, refresh) {
  const addAndOpenCart = () => {
    addToCart(item.item_id);
    location.hash = buildRouteUrl("cart");
  };
  const salesText =
    visibility?.orders != null &&
    (visibility.orders ? `in ${formatQuantity(visibility.orders, "order")}` : "not sold yet");
  const variantText = id.trim() !== item.item_id && `${id} is one of its variants`;
  return h(
    "div.heading",
    {},
    renderThumbnail(item),
    h(
      "div",
      {},
      h("h1", {}, getItemTitle(item)),
      h(
        "p.quiet",
        {},
        intersperse([formatProductDetails(item), salesText, variantText], " · "),
        " ",
        renderUnavailableBadge(item),
      ),
    ),
    h(
      "span.buttons",
      {},
      createButton("Try in a cart", addAndOpenCart),
      hasRole("admin") && createAvailabilityButton(item, visibility, refresh),
    ),
  );
}

export function renderItemPage(parameters) {
  const id = parameters.get("id") ?? "";
  let listCards;
  const pageRegion = createAsyncRegion(async () => {
    const item = id && (await fetchProductsById([id])).get(id);
    if (!item) throw new Error(`No item has the id “${id}”.`);
    listCards ??= renderColumns(renderListCard("similar", id), renderListCard("bought-together", id));
    const visibility = await fetchVisibility(id);
    document.title = `${getItemTitle(item)} · item2vec`;
    return [
      renderItemHeader(id, item, visibility, pageRegion.refresh),
      !item.available &&
        renderNotice("warning", h("b", {}, "No list shows this product."), " ", describeUnavailability(visibility)),
      visibility?.rules.length > 0 && (await renderRulesNotice(visibility.rules)),
      listCards,
    ];
  });
  return pageRegion;
}
