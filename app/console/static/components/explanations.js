// Explanations and scores of recommended items.

import { h } from "../core/dom.js";
import { formatCount, formatPercent } from "../core/format.js";

export const ORIGIN_LABELS = {
  sales: "mainly from sales",
  content: "mainly from content",
  filler: "only as best sellers",
  rule: "pinned",
};

// Classify a recommended item by its main source of evidence. Returns a key of `ORIGIN_LABELS`.
export function getOrigin({ explain: { signal, shared_orders: sharedOrderCount } }) {
  if (signal === "bought_with_similar") return sharedOrderCount ? "sales" : "content";
  return { content: "content", popular: "filler", rule: "rule" }[signal] ?? "sales";
}

const describeAttribute = ({ attribute, value }) =>
  attribute === "title" ? `“${value}” in the title` : `the ${attribute.replaceAll("_", " ")} “${value}”`;

// Return null if there are no shared orders or the counts are absent, as in an unauthenticated response.
function describeSharedOrders({ shared_orders: sharedOrderCount, orders: orderCount }, queryTitle) {
  if (!sharedOrderCount) return null;
  const totalText = queryTitle
    ? `the ${formatCount(orderCount)} orders with ${queryTitle}`
    : `its ${formatCount(orderCount)} orders`;
  return `In ${formatCount(sharedOrderCount)} of ${totalText}`;
}

function describeVectorSimilarity(evidence, queryTitle) {
  if (!evidence.attribute) return `Sells with the same products as ${queryTitle ?? "this"}`;
  return `Sells like ${queryTitle ?? "this"}, and shares ${describeAttribute(evidence)}`;
}

function describeContentSimilarity(evidence, queryTitle) {
  if (!evidence.attribute) return `Is described like ${queryTitle ?? "this"}`;
  return queryTitle
    ? `Shares ${describeAttribute(evidence)} with ${queryTitle}`
    : `Shares ${describeAttribute(evidence)}`;
}

function describeBoughtWithSimilar(evidence, queryTitle) {
  return `Often bought with products ${evidence.attribute ? `that have ${describeAttribute(evidence)}` : `like ${queryTitle ?? "this"}`}`;
}

function describeTrend({ buyers: buyerCount, times_usual: salesRatio }) {
  if (!buyerCount) return "Sells faster than it usually does";
  const growthText = salesRatio ? `About ${salesRatio}× its usual sales` : "New, or back after a pause";
  return `${growthText}, ${formatCount(buyerCount)}+ buyers in a week`;
}

// Description functions by signal name. Each takes the item's `explain` object and the title of the query item, which
// is null for the current page's product.
const SIGNAL_DESCRIBERS = {
  bought_together: (evidence, queryTitle) => `Often bought with ${queryTitle ?? "this"}`,
  viewed_together: (evidence, queryTitle) => `Often viewed with ${queryTitle ?? "this"}`,
  follows: (evidence, queryTitle) => `Often follows ${queryTitle ?? "this"}`,
  similar_orders: (evidence, queryTitle) => `In past orders with ${queryTitle ?? "this"}, or with products like it`,
  vectors: describeVectorSimilarity,
  content: describeContentSimilarity,
  bought_with_similar: describeBoughtWithSimilar,
  seen: () => "Seen earlier in this visit",
  history: () => "This customer has bought it before",
  taste: () => "Suits this customer’s past orders",
  trending: describeTrend,
  popular: () => "A best seller",
  rule: () => "Pinned by a rule",
};

export function renderExplanation(item, queryTitle) {
  const { explain } = item;
  const origin = getOrigin(item);
  const sharedOrdersText = describeSharedOrders(explain, queryTitle);
  const description = SIGNAL_DESCRIBERS[explain.signal]?.(explain, queryTitle) ?? explain.signal;
  if (sharedOrdersText && origin === "sales") return h("small.reason.sales", {}, sharedOrdersText);
  return h(`small.reason.${origin}`, {}, description, sharedOrdersText && `. ${sharedOrdersText}`);
}

const SIMILARITY_SCORE_FORMAT = {
  name: "likeness",
  title: "1 is alike in every way.",
  format: (score) => score.toFixed(2),
};
const SCORE_FORMATS = {
  vectors: SIMILARITY_SCORE_FORMAT,
  content: SIMILARITY_SCORE_FORMAT,
  ranker: {
    name: "chance",
    title: "Its share of the chance to be bought, among the candidates.",
    format: formatPercent,
  },
};

// Render the score with its label. Returns null if the score only encodes a rank, as for best sellers and pinned items.
export function renderScore({ source, score }) {
  const scoreFormat = SCORE_FORMATS[source];
  if (!scoreFormat || !score) return null;
  return h("span.score", { title: scoreFormat.title }, scoreFormat.format(score), h("small", {}, scoreFormat.name));
}
