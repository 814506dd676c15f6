// Human-readable descriptions of merchandising rules.

import { intersperse } from "../core/dom.js";
import { formatCount, formatDateTime, formatListName } from "../core/format.js";
import { describeCondition } from "./conditions.js";
import { renderBadge } from "./layout.js";
import { renderProductLink } from "./products.js";

const MAX_LISTED_PRODUCTS = 3; // Further products are summarised as "and N more".

export const getListedItemIds = (rule) => [
  ...rule.items.slice(0, MAX_LISTED_PRODUCTS),
  ...rule.for_items.slice(0, MAX_LISTED_PRODUCTS),
];

export function describeRuleAction({ action, position, limit, factor }) {
  if (action === "pin") return limit ? `Pin the best ${limit} at ${position}` : `Pin at ${position}`;
  return { boost: `Boost ×${factor}`, bury: "Bury", block: "Block" }[action];
}

// Join equality conditions on the same attribute with "or", and all others with "and".
function describeConditions(conditions) {
  const orGroups = Map.groupBy(conditions, (condition, index) => condition.match(/^[^=!<>]+=/)?.[0] ?? index);
  return [...orGroups.values()].map((group) => group.map(describeCondition).join(" or ")).join(", and ");
}

function renderSelection(ids, conditions, products) {
  const productLinks = intersperse(
    ids.slice(0, MAX_LISTED_PRODUCTS).map((id) => renderProductLink(id, products)),
    ", ",
  );
  const overflowText = ids.length > MAX_LISTED_PRODUCTS && ` and ${formatCount(ids.length - MAX_LISTED_PRODUCTS)} more`;
  return [
    productLinks,
    overflowText,
    conditions.length > 0 && `${ids.length ? ", if" : "products whose"} ${describeConditions(conditions)}`,
  ];
}

export const renderRuleProducts = (rule, products) => renderSelection(rule.items, rule.where, products);

export function renderRuleScope(rule, products) {
  const listNames = rule.lists.length ? rule.lists.map(formatListName).join(", ") : "All lists";
  const hasQueryFilter = rule.for_items.length + rule.for_where.length > 0;
  return [listNames, hasQueryFilter && [", beside ", renderSelection(rule.for_items, rule.for_where, products)]];
}

// Format the exclusive `end` time. If it is local midnight, show the last included day instead.
function formatEndTime(end) {
  const lastInstant = new Date(new Date(end) - 1);
  if (lastInstant.getDate() === new Date(end).getDate()) return `until ${formatDateTime(end)}`;
  return `until the end of ${lastInstant.toLocaleDateString("en-GB", { dateStyle: "medium" })}`;
}

export function formatRulePeriod({ start, end }) {
  return [start && `from ${formatDateTime(start)}`, end && formatEndTime(end)].filter(Boolean).join(" ");
}

export function renderRuleStatusBadge({ start, end }) {
  if (end && new Date(end) <= Date.now()) return renderBadge("ended");
  if (start && new Date(start) > Date.now()) return renderBadge("scheduled", "warning");
  return renderBadge("active", "good");
}
