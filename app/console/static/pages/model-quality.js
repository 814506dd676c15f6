// Offline evaluation of a model version: hit rates on held-out orders.

import { renderBarChart } from "../components/charts.js";
import { renderEmptyState, renderNote, renderNotice } from "../components/layout.js";
import { h } from "../core/dom.js";
import { formatPercent, formatQuantity } from "../core/format.js";

const MIN_TEST_CASES = 30; // A hit rate from fewer cases is too noisy to display.

export function renderQuality({ quality, ranker }) {
  if (!quality)
    return renderEmptyState(
      ranker ? "There were too few orders to measure it." : "This version has vectors only, and was not measured.",
    );
  const toBar = (name, { value, margin }, muted) => ({
    name,
    value,
    muted,
    text: `${formatPercent(value)} ± ${(100 * margin).toFixed(1)}`,
  });
  return [
    renderNote("How often the top 10 held a hidden item of a recent order that the model had not seen."),
    renderBarChart([toBar("item2vec", quality.hit_rate), toBar("Best sellers", quality.best_sellers, true)]),
    quality.lead.value <= quality.lead.margin &&
      renderNotice("warning", "That is no better than best sellers, within the margin of error."),
  ];
}

export function renderQualityBySales({ quality }) {
  const salesBuckets = quality?.by_sales ?? [];
  if (!salesBuckets.length) return renderEmptyState("This version was not measured by how often products sold.");
  const getHitRates = ({ cases: caseCount, hit_rate: hitRates }) =>
    caseCount < MIN_TEST_CASES ? [] : Object.entries(hitRates);
  const maxHitRate = Math.max(...salesBuckets.flatMap(getHitRates).map(([, { value }]) => value));
  const toBar = ([method, { value }]) => ({
    name: method,
    value,
    text: formatPercent(value),
    muted: method !== "item2vec",
  });
  const renderBucket = (bucket) =>
    h(
      "div",
      {},
      h("h3", {}, `Sold ${bucket.times_sold} times `, h("small", {}, formatQuantity(bucket.products, "product"))),
      getHitRates(bucket).length
        ? renderBarChart(getHitRates(bucket).map(toBar), maxHitRate)
        : h("small", {}, "Too few recent orders to measure."),
    );
  return [
    renderNote("The same, given one product. Best sellers decide the mean, and hide the long tail."),
    salesBuckets.map(renderBucket),
  ];
}
