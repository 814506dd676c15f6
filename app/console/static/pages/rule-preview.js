// Preview of an unsaved rule: the products that it matches, and a list before and after it is applied.

import { createProductAutocomplete } from "../components/autocomplete.js";
import { FieldError, createField, createSelect } from "../components/form.js";
import { renderCard, renderEmptyState, renderNote, renderNotice } from "../components/layout.js";
import { postQuery } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { formatCount, formatListName, formatQuantity, getItemTitle } from "../core/format.js";

// A rule that blocks more than this fraction of the products triggers a warning.
export const BLOCK_WARNING_FRACTION = 0.5;

const getItemIds = (items) => items.map((item) => item.item_id);

function renderMatchSummary(
  { matches: matchCount, for_matches: queryMatchCount, products: productCount, examples },
  rule,
) {
  const needsWarning =
    matchCount === 0 ||
    queryMatchCount === 0 ||
    (rule.action === "block" && matchCount > productCount * BLOCK_WARNING_FRACTION);
  const exampleTitles = examples.map(getItemTitle).join(", ");
  return renderNotice(
    needsWarning ? "warning" : "plain",
    h("b", {}, `Matches ${formatCount(matchCount)} of ${formatQuantity(productCount, "product")}`),
    queryMatchCount !== null && `, beside ${formatQuantity(queryMatchCount, "product")}`,
    matchCount > 0 && h("small.line", {}, exampleTitles, matchCount > examples.length && " and more"),
  );
}

// Render one side of the comparison. Items absent from `otherItems` are wrapped in `tag`, "del" or "ins".
function renderDiffColumn(title, items, otherItems, tag) {
  const renderEntry = (item) =>
    h("li", {}, getItemIds(otherItems).includes(item.item_id) ? getItemTitle(item) : h(tag, {}, getItemTitle(item)));
  return h("div", {}, h("h3", {}, title), items.length ? h("ol", {}, items.map(renderEntry)) : renderNote("Empty."));
}

function renderComparison({ kind, item, before, after }) {
  const isUnchanged = JSON.stringify(getItemIds(before)) === JSON.stringify(getItemIds(after));
  return [
    renderNote(
      `“${formatListName(kind)}”`,
      item && ` beside ${getItemTitle(item)}`,
      isUnchanged && ": the rule does not change this list.",
    ),
    h(
      "div.sides",
      {},
      renderDiffColumn("Before", before, after, "del"),
      renderDiffColumn("After", after, before, "ins"),
    ),
  ];
}

// `readRule()` resolves to the rule or rejects with a FieldError, which `showValidationError(error)` shows in the form.
export function createRulePreview(readRule, showValidationError, listKinds) {
  let previewItemId = null;
  const kindSelect = createSelect(
    [["", "One that it changes"], ...listKinds.map((kind) => [kind, formatListName(kind)])],
    "",
    {
      onchange: () => previewRegion.refresh(),
    },
  );
  const productAutocomplete = createProductAutocomplete((item) => {
    previewItemId = item.item_id;
    previewRegion.refresh();
  }, "Preview for");

  const previewRegion = createAsyncRegion(async () => {
    try {
      const rule = await readRule();
      const preview = await postQuery("admin/rules/preview", {
        rule,
        kind: kindSelect.value || null,
        item_id: previewItemId,
      });
      return [renderMatchSummary(preview, rule), renderComparison(preview)];
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      showValidationError(error);
      return renderEmptyState(
        error.isIncomplete ? "Choose the rule’s products, and see here what it would do." : error.message,
      );
    }
  });
  const element = renderCard(
    "Preview",
    h("div.row", {}, createField("List to show", kindSelect), createField("For the product", productAutocomplete)),
    previewRegion,
  );
  element.classList.add("sticky");
  return Object.assign(element, { refresh: previewRegion.refresh });
}
