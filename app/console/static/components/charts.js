// Charts laid out with HTML and CSS, so that their labels keep their font size on narrow screens.

import { h } from "../core/dom.js";

const INTERVAL_AXIS_PADDING_FACTOR = 1.05;

const toCssPercentage = (value, maxValue) => `${(100 * value) / (maxValue || 1)}%`;

// Render horizontal bars. Each row is `{ name, value, text, muted? }`.
export function renderBarChart(rows, maxValue = Math.max(...rows.map(({ value }) => value))) {
  const renderRow = ({ name, value, text, muted }) => [
    h("span", {}, name),
    h("div", {}, h(muted ? "i.muted" : "i", { style: { width: toCssPercentage(value, maxValue) } })),
    h("span", {}, text),
  ];
  return h("div.bars", {}, rows.map(renderRow));
}

// Render point estimates with confidence intervals. Each row is `{ name, value, text, interval?: [low, high] }`.
export function renderIntervalChart(rows) {
  const maxValue =
    INTERVAL_AXIS_PADDING_FACTOR * Math.max(...rows.map(({ value, interval }) => interval?.[1] ?? value));
  const getIntervalStyle = ([low, high]) => ({
    left: toCssPercentage(Math.max(low, 0), maxValue),
    width: toCssPercentage(high - Math.max(low, 0), maxValue),
  });
  const renderRow = ({ name, value, interval, text }) => [
    h("span", {}, name),
    h(
      "div",
      {},
      interval && h("i.interval", { style: getIntervalStyle(interval) }),
      h("i.point", { style: { left: toCssPercentage(value, maxValue) } }),
    ),
    h("span", {}, text),
  ];
  return h("div.bars.intervals", {}, rows.map(renderRow));
}

// Render one stacked bar with a legend. Each segment is `{ kind, value, text }`, where `kind` is a CSS class.
export function renderStackedBar(segments) {
  return h(
    "div.split",
    {},
    h(
      "div",
      {},
      segments.map(({ kind, value }) => h(`i.${kind}`, { style: { flex: value } })),
    ),
    h(
      "p",
      {},
      segments.map(({ kind, text }) => h(`small.key.${kind}`, {}, text)),
    ),
  );
}

function renderPlotFrame(description, [maxLabel, minLabel], [startLabel, endLabel], marks) {
  return h(
    "div.plot",
    { role: "img", "aria-label": description },
    h("div.scale", {}, h("small", {}, maxLabel), h("small", {}, minLabel)),
    marks,
    h("div.ends", {}, h("small", {}, startLabel), h("small", {}, endLabel)),
  );
}

// Render vertical bars. Each point is `{ name, value }`.
export function renderColumnChart(description, points, formatValue) {
  const maxValue = Math.max(...points.map(({ value }) => value));
  const renderColumn = ({ name, value }) =>
    h(
      "div",
      { title: `${name}: ${formatValue(value)}` },
      h("i", { style: { height: toCssPercentage(Math.max(value, 0), maxValue) } }),
    );
  return renderPlotFrame(
    description,
    [formatValue(maxValue), formatValue(0)],
    [points[0].name, points.at(-1).name],
    h("div.marks", {}, points.map(renderColumn)),
  );
}

// Render a line chart. Each point is `[progress, value]`, with `progress` from 0 to 1.
export function renderLineChart(description, points, xAxisLabels) {
  const values = points.map(([, value]) => value);
  const [minValue, maxValue] = [Math.min(...values), Math.max(...values)];
  const coordinates = points.map(
    ([progress, value]) => `${100 * progress},${(100 * (maxValue - value)) / (maxValue - minValue || 1)}`,
  );
  const line = h(
    "svg.marks",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    h("polyline", { points: coordinates.join(" ") }),
  );
  return renderPlotFrame(description, [maxValue.toFixed(2), minValue.toFixed(2)], xAxisLabels, line);
}
