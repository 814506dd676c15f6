// Rules page: merchandising rules and manual availability overrides.

import {
  renderBadge,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderNote,
  renderTable,
} from "../components/layout.js";
import { renderProductLink } from "../components/products.js";
import {
  describeRuleAction,
  formatRulePeriod,
  getListedItemIds,
  renderRuleProducts,
  renderRuleScope,
  renderRuleStatusBadge,
} from "../components/rule-descriptions.js";
import { createButton } from "../core/action.js";
import { fetchProductsById, getJson, sendMutation } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { formatCount, formatQuantity, getItemTitle } from "../core/format.js";
import { createRuleEditor } from "./rule-form.js";

const MAX_DISPLAYED_OVERRIDES = 50;

function createRulesTable() {
  const createDeleteAction =
    ({ matches, ...rule }, ruleIndex) =>
    async () => {
      await sendMutation("DELETE", `admin/rules/${encodeURIComponent(rule.id)}`);
      await tableRegion.refresh();
      const restoreRule = async () => {
        await sendMutation("POST", "admin/rules/restore", { rule, place: ruleIndex });
        await tableRegion.refresh();
        return "The rule is back.";
      };
      return { text: "The rule is deleted.", undo: restoreRule };
    };
  const tableRegion = createAsyncRegion(async () => {
    const { rules } = await getJson("admin/rules");
    const products = await fetchProductsById(rules.flatMap(getListedItemIds));
    const renderRow = (rule, ruleIndex) => [
      [h("b", {}, describeRuleAction(rule)), " ", renderRuleProducts(rule, products)],
      rule.matches ? h("span.nowrap", {}, formatQuantity(rule.matches, "product")) : renderBadge("no product", "bad"),
      renderRuleScope(rule, products),
      [renderRuleStatusBadge(rule), h("small.line", {}, formatRulePeriod(rule))],
      createButton("Delete", createDeleteAction(rule, ruleIndex), {
        subject: describeRuleAction(rule),
        variant: "danger",
        "data-focus": rule.id,
      }),
    ];
    return rules.length
      ? renderTable(["Rule", "Matches", "Where", "When", ""], rules.map(renderRow))
      : renderEmptyState("There are no rules yet.");
  });
  return tableRegion;
}

function createOverridesTable() {
  const setAvailability = async (itemId, available) => {
    await sendMutation("PATCH", "admin/items", { items: [{ item_id: itemId, available }] });
    await tableRegion.refresh();
  };
  const createClearAction =
    ({ item_id: itemId, available }) =>
    async () => {
      await setAvailability(itemId, null);
      return {
        text: "The catalogue decides again.",
        undo: () => setAvailability(itemId, available).then(() => "It is set as it was."),
      };
    };
  const tableRegion = createAsyncRegion(async () => {
    const overrides = (await getJson("admin/items")).items.filter((override) => override.available != null);
    if (!overrides.length) return renderEmptyState("No product is hidden by hand. A product’s page has the button.");
    const latestOverrides = overrides.slice(-MAX_DISPLAYED_OVERRIDES).reverse();
    const products = await fetchProductsById(latestOverrides.map((override) => override.item_id));
    const renderRow = (override) => [
      [
        renderProductLink(override.item_id, products),
        h("small.line", {}, products.has(override.item_id) ? override.item_id : "unknown id"),
      ],
      override.available ? renderBadge("in stock", "good") : renderBadge("hidden", "warning"),
      createButton("Clear", createClearAction(override), {
        subject: getItemTitle(products.get(override.item_id) ?? override),
        "data-focus": override.item_id,
      }),
    ];
    const truncationNote = `The latest ${MAX_DISPLAYED_OVERRIDES} of ${formatCount(overrides.length)}. Any other can be changed on its own page.`;
    return [
      renderTable(["Product", "Set to", ""], latestOverrides.map(renderRow)),
      overrides.length > latestOverrides.length && renderNote(truncationNote),
    ];
  });
  return tableRegion;
}

export function renderRulesPage() {
  const rulesTable = createRulesTable();
  const editorRegion = createAsyncRegion(async () => {
    const handleSaved = () => Promise.all([rulesTable.refresh(), editorRegion.refresh()]);
    return createRuleEditor(await getJson("admin/attributes"), handleSaved);
  });
  return [
    renderHeading("Rules", "They take effect within a second, and outlive retraining."),
    renderCard("Saved rules", rulesTable),
    editorRegion,
    renderCard("Availability set by hand", createOverridesTable()),
  ];
}
