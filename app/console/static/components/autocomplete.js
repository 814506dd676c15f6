// Autocomplete inputs for products and attribute values.

import { createActionHandler, createButton } from "../core/action.js";
import { MAX_QUERY_CHARACTERS, getJson } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { debounce, h } from "../core/dom.js";
import { getItemTitle } from "../core/format.js";
import { FieldError, createField, showFieldError } from "./form.js";
import { renderEmptyState } from "./layout.js";
import { formatNoMatchesMessage, formatProductDetails, renderThumbnail, renderUnavailableBadge } from "./products.js";

const MAX_SUGGESTIONS = 6;

// Notify the enclosing form of a programmatic change, which fires no native input event.
export const dispatchInputEvent = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

// Add a suggestion list to `input`. `fetchSuggestions(query)` resolves to an array of `{ name, content, onSelect }`, or
// to a message string if nothing matches.
export function createAutocomplete(input, fetchSuggestions) {
  async function selectSuggestion(suggestion) {
    suggestionList.hidden = true;
    suggestion.onSelect();
    input.focus();
    dispatchInputEvent(element);
  }
  const renderSuggestion = (suggestion) =>
    h(
      "button.offer",
      {
        type: "button",
        "aria-label": suggestion.name,
        onclick: createActionHandler(() => selectSuggestion(suggestion)),
      },
      suggestion.content,
    );
  const suggestionList = createAsyncRegion(async () => {
    const suggestions = suggestionList.hidden ? [] : await fetchSuggestions(input.value.trim());
    return typeof suggestions === "string" ? renderEmptyState(suggestions) : suggestions.map(renderSuggestion);
  });
  suggestionList.classList.add("offers");
  suggestionList.hidden = true;
  // Some browsers do not focus a clicked button.
  suggestionList.addEventListener("mousedown", (event) => event.preventDefault());

  const debouncedRefresh = debounce(suggestionList.refresh);
  function openSuggestions() {
    if (suggestionList.hidden) suggestionList.replaceChildren();
    suggestionList.hidden = false;
    debouncedRefresh();
  }
  const selectFirstSuggestion = createActionHandler(
    async () => {
      if (suggestionList.hidden) return;
      const suggestions = await fetchSuggestions(input.value.trim());
      if (Array.isArray(suggestions) && suggestions.length) await selectSuggestion(suggestions[0]);
    },
    (error) => showFieldError(element, new FieldError(input, error.message)),
  );

  function handleKeyDown(event) {
    const focusTargets = [input, ...(suggestionList.hidden ? [] : suggestionList.querySelectorAll("button"))];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (suggestionList.hidden) openSuggestions();
      focusTargets[focusTargets.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Escape") {
      suggestionList.hidden = true;
      input.focus();
    } else if (event.key === "Enter" && event.target === input) {
      selectFirstSuggestion(event);
    }
  }
  const handleFocusOut = ({ relatedTarget }) => {
    if (relatedTarget && !element.contains(relatedTarget)) suggestionList.hidden = true;
  };

  input.autocomplete = "off";
  input.addEventListener("input", openSuggestions);
  input.addEventListener("click", openSuggestions);
  const element = h("div.picker", { onkeydown: handleKeyDown, onfocusout: handleFocusOut }, input, suggestionList);
  return element;
}

export function createProductAutocomplete(onSelect, verb = "Add") {
  const input = h("input", { type: "search", placeholder: "Search by title or id", maxlength: MAX_QUERY_CHARACTERS });
  const toSuggestion = (item) => ({
    name: `${verb} ${getItemTitle(item)}`,
    content: [
      renderThumbnail(item),
      h("span", {}, getItemTitle(item), h("small", {}, formatProductDetails(item))),
      renderUnavailableBadge(item),
    ],
    onSelect() {
      input.value = "";
      onSelect(item);
    },
  });
  return createAutocomplete(input, async (query) => {
    const { items } = await getJson("items", { q: query, k: MAX_SUGGESTIONS });
    return items.length ? items.map(toSuggestion) : formatNoMatchesMessage(query);
  });
}

// Create a multi-select field for products. Its `getIds()` method returns the selected item ids.
export function createProductsField(labelText, fieldOptions) {
  const selectedProducts = new Map();
  const removeProduct = (item) => {
    selectedProducts.delete(item.item_id);
    input.focus();
    dispatchInputEvent(autocomplete);
    chipList.refresh();
  };
  const renderChip = (item) =>
    h(
      "span.chip",
      {},
      getItemTitle(item),
      createButton("×", () => removeProduct(item), { "aria-label": `Remove ${getItemTitle(item)}` }),
    );
  const chipList = createAsyncRegion(() => [...selectedProducts.values()].map(renderChip));
  chipList.classList.add("chips");
  const autocomplete = createProductAutocomplete((item) => {
    selectedProducts.set(item.item_id, item);
    chipList.refresh();
  });
  const input = autocomplete.querySelector("input");
  return Object.assign(createField(labelText, h("div", {}, chipList, autocomplete), fieldOptions), {
    input,
    getIds: () => [...selectedProducts.keys()],
    assertNoPendingInput() {
      if (input.value.trim()) throw new FieldError(input, "Pick a product from the list, or clear this box.");
    },
  });
}
