// Cart page: build a test cart and preview its recommendations.

import { createProductAutocomplete } from "../components/autocomplete.js";
import { renderScore } from "../components/explanations.js";
import { FieldError, clearErrors, createField, showFieldError } from "../components/form.js";
import { renderCard, renderEmptyState, renderHeading } from "../components/layout.js";
import { renderProductList } from "../components/products.js";
import { createButton } from "../core/action.js";
import { fetchProductsById, previewList } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { hasRole } from "../core/auth.js";
import { debounce, h } from "../core/dom.js";
import { getItemTitle } from "../core/format.js";
import { isHistoryTraversal, updateRouteParameters } from "../core/router.js";
import { addToCart, getCartIds, removeFromCart, setCartIds } from "./cart-storage.js";

const INPUT_DEBOUNCE_MS = 350;
const UNKNOWN_CUSTOMER_MESSAGE = "The model does not know this customer, so the list is not personal.";

// Form values, preserved across navigation. The customer id is personal data, so it is never written to the URL.
const formState = { where: "", diversity: "0", customer: "" };

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function buildRequestBody() {
  const body = { items: getCartIds() };
  const conditions = formState.where
    .split(";")
    .map((condition) => condition.trim())
    .filter(Boolean);
  if (conditions.length) body.where = conditions;
  if (Number(formState.diversity)) body.diversity = Number(formState.diversity);
  if (formState.customer.trim() && hasRole("api")) body.user_id = formState.customer.trim();
  return body;
}

function buildCurlCommand(body) {
  const authorizationOption = body.user_id ? ' -H "Authorization: Bearer $ITEM2VEC_API_KEY"' : "";
  const quotedUrl = quoteForShell(new URL("recommend", location).href);
  return `curl ${quotedUrl}${authorizationOption} -H 'Content-Type: application/json' -d ${quoteForShell(JSON.stringify(body))}`;
}

async function copyToClipboard(element) {
  getSelection().selectAllChildren(element);
  if (!navigator.clipboard) return "Selected: copy it with the keyboard."; // The Clipboard API needs HTTPS.
  await navigator.clipboard.writeText(element.textContent);
  return "Copied.";
}

// Load the cart and options from a shared URL. Skipped on Back and Forward, where the URL may be older than the cart.
function loadStateFromUrl(parameters) {
  if (isHistoryTraversal() || !parameters.size) return;
  setCartIds(parameters.getAll("item").filter(Boolean));
  formState.where = parameters.get("where") ?? "";
  formState.diversity = parameters.get("diversity") ?? "0";
}

function saveStateToUrl() {
  const options = [
    ["where", formState.where],
    ["diversity", Number(formState.diversity)],
  ].filter(([, value]) => value);
  updateRouteParameters("cart", [...getCartIds().map((id) => ["item", id]), ...options]);
}

export function renderCartPage(parameters) {
  loadStateFromUrl(parameters);
  const curlElement = h("pre", { tabindex: 0 });
  const debouncedRefresh = debounce(() => recommendationsRegion.refresh(), INPUT_DEBOUNCE_MS);
  const createBoundInput = (name, attributes) => {
    const handleInput = ({ target }) => {
      formState[name] = target.value;
      debouncedRefresh();
    };
    return h("input", { ...attributes, value: formState[name], oninput: handleInput });
  };
  const customerInput = createBoundInput("customer", { placeholder: "Optional", autocomplete: "off" });
  const optionFields = h(
    "div.stack",
    {},
    createField("Filters", createBoundInput("where", { placeholder: "category=Mugs; price<=20" }), {
      name: "where",
      hint: "Put ; between conditions.",
    }),
    h(
      "div.row",
      {},
      createField("Diversity", createBoundInput("diversity", { type: "range", min: 0, max: 1, step: 0.1 })),
      hasRole("api") && createField("Customer id", customerInput, { name: "user_id" }),
    ),
  );

  const updateCart = async (applyChange) => {
    applyChange();
    await Promise.all([cartRegion.refresh(), recommendationsRegion.refresh()]);
  };

  const cartRegion = createAsyncRegion(async () => {
    const ids = getCartIds();
    const products = await fetchProductsById(ids);
    const toCartEntry = (id) => ({ ...(products.get(id) ?? { item_id: id, unknown: true }), requestedId: id });
    const createRemoveButton = (item) =>
      createButton("Remove", () => updateCart(() => removeFromCart(item.requestedId)), { subject: getItemTitle(item) });
    return renderProductList(ids.map(toCartEntry), {
      renderTrailing: createRemoveButton,
      emptyText: "The cart is empty, so it gets best sellers.",
    });
  });

  const recommendationsRegion = createAsyncRegion(async () => {
    const body = buildRequestBody();
    saveStateToUrl();
    curlElement.textContent = buildCurlCommand(body);
    clearErrors(optionFields);
    const response = await previewList("recommend", body).catch((error) => {
      if (!showFieldError(optionFields, error)) throw error;
    });
    if (!response) return renderEmptyState("Correct the request to see a list.");
    if (response.unknown_user) showFieldError(optionFields, new FieldError(customerInput, UNKNOWN_CUSTOMER_MESSAGE));
    const queryProducts = await fetchProductsById(response.items.map(({ explain }) => explain.item_id).filter(Boolean));
    const createAddButton = (item) =>
      createButton("Add", () => updateCart(() => addToCart(item.item_id)), { subject: getItemTitle(item) });
    return renderProductList(response.items, {
      getQueryItemTitle: (id) => (queryProducts.has(id) ? getItemTitle(queryProducts.get(id)) : "the cart"),
      renderTrailing: (item) => [renderScore(item), createAddButton(item)],
    });
  });

  const productAutocomplete = createProductAutocomplete((item) => updateCart(() => addToCart(item.item_id)));
  return [
    renderHeading("Cart", "Fill a cart, and see what the shop would offer with it."),
    h(
      "div.cart",
      {},
      renderCard("In the cart", createField("Add an item", productAutocomplete), cartRegion, optionFields),
      renderCard("Recommended", recommendationsRegion),
      renderCard(
        "Request",
        curlElement,
        h(
          "div",
          {},
          createButton("Copy curl", () => copyToClipboard(curlElement)),
        ),
      ),
    ),
  ];
}
