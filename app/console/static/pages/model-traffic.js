// Live request metrics of the service.

import { renderEmptyState, renderNote, renderStatistics } from "../components/layout.js";
import { flattenChildren, h } from "../core/dom.js";
import { formatCount, formatDateTime, formatRatio } from "../core/format.js";

const MIN_RATE_INTERVAL_MS = 1000;
const MAX_RATE_SAMPLES = 5; // Size of the sliding window, in status polls.

function formatListsPerSecond(samples) {
  const [first, last] = [samples[0], samples.at(-1)];
  if (last.time - first.time < MIN_RATE_INTERVAL_MS) return "…";
  return ((1000 * (last.lists - first.lists)) / (last.time - first.time)).toFixed(1);
}

function renderTrafficStatistics(counts, samples) {
  const sinceText = `since the service started on ${formatDateTime(counts.since)}`;
  if (!counts.requests)
    return renderNote(`No traffic: no list has been served ${sinceText}. The console’s own are not counted.`);
  return [
    renderStatistics({
      "Lists a second": formatListsPerSecond(samples),
      "Lists served": formatCount(counts.lists),
      "Within 10 ms": formatRatio(counts.quick_requests, counts.requests),
      "Server errors": formatCount(counts.server_errors),
      "Only best sellers": formatRatio(counts.fallbacks, counts.lists),
      "Unknown ids": formatRatio(counts.unknown_ids, counts.query_ids),
    }),
    renderNote(`Counted ${sinceText}, without the console’s own.`),
  ];
}

// Create the traffic panel. Call its `update(status)` method after each poll, with null if the status is unavailable.
export function createTrafficPanel() {
  const element = h("div.stack", {}, renderEmptyState("Loading…"));
  let samples = [];
  function updatePanel(status) {
    if (!status) {
      element.replaceChildren(renderNote("Not known, while the service does not answer."));
      return;
    }
    const { since, lists: listCount } = status.traffic;
    // Counters reset when the service restarts: discard samples from before that.
    const validSamples = samples.filter((sample) => sample.since === since && sample.lists <= listCount);
    samples = [...validSamples, { since, lists: listCount, time: performance.now() }].slice(-MAX_RATE_SAMPLES);
    element.replaceChildren(...flattenChildren(renderTrafficStatistics(status.traffic, samples)));
  }
  return Object.assign(element, { update: updatePanel });
}
