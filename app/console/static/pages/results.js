// Results page: clicks, orders and revenue attributed to the lists, by placement and by day.

import { renderColumnChart } from "../components/charts.js";
import { createField, createSelect } from "../components/form.js";
import {
  renderCard,
  renderEmptyState,
  renderHeading,
  renderNote,
  renderStatistics,
  renderTable,
} from "../components/layout.js";
import { getJson } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { capitalise, formatCount, formatMoney, formatRatio, formatUtcDate } from "../core/format.js";
import { buildRouteUrl, updateRouteParameters } from "../core/router.js";

const DEFAULT_PERIOD_DAYS = "30";
const PERIOD_OPTIONS = ["7", "30", "90", "365"].map((days) => [days, `Last ${days} days`]);
const METRIC_FORMATTERS = { revenue: formatMoney, orders: formatCount, clicks: formatCount, lists: formatCount };
const METRIC_COLUMNS = ["Lists", "Clicks", "Clicks per list", "Orders", "Revenue"];
const ZERO_METRICS = { lists: 0, clicks: 0, orders: 0, revenue: 0 };
const NO_RESULTS_MESSAGE =
  "Nothing yet. Lists count here once your shop asks for them with a visitor_id or a user_id, and sends clicks and purchases to /events.";

const formatMetricCells = ({ lists, clicks, orders, revenue }) => [
  formatCount(lists),
  formatCount(clicks),
  formatRatio(clicks, lists),
  formatCount(orders),
  formatMoney(revenue),
];

function renderDailyResults(series, placements) {
  const handleChange = () => contentRegion.refresh();
  const metricSelect = createSelect(
    Object.keys(METRIC_FORMATTERS).map((name) => [name, capitalise(name)]),
    "revenue",
    { onchange: handleChange },
  );
  const placementSelect = createSelect([["", "All placements"], ...placements.map((name) => [name, name])], "", {
    onchange: handleChange,
  });
  const contentRegion = createAsyncRegion(() => {
    const getPlacementMetrics = (dailyResult) =>
      placementSelect.value
        ? (new Map(Object.entries(dailyResult.placements)).get(placementSelect.value) ?? ZERO_METRICS)
        : dailyResult;
    const points = series.map((dailyResult) => ({
      name: formatUtcDate(dailyResult.day),
      value: getPlacementMetrics(dailyResult)[metricSelect.value],
    }));
    const rows = series
      .map((dailyResult) => [formatUtcDate(dailyResult.day), ...formatMetricCells(getPlacementMetrics(dailyResult))])
      .reverse();
    return [
      renderColumnChart(`${capitalise(metricSelect.value)} by day`, points, METRIC_FORMATTERS[metricSelect.value]),
      h("details", {}, h("summary", {}, "As a table"), renderTable(["Day, in UTC", ...METRIC_COLUMNS], rows)),
    ];
  });
  return [
    h("div.row.narrow", {}, createField("Measure", metricSelect), createField("Placement", placementSelect)),
    contentRegion,
  ];
}

export function renderResultsPage(parameters) {
  const periodSelect = createSelect(PERIOD_OPTIONS, parameters.get("days") ?? DEFAULT_PERIOD_DAYS, {
    "aria-label": "Period",
    onchange: () => contentRegion.refresh(),
  });
  const contentRegion = createAsyncRegion(async () => {
    updateRouteParameters("results", { days: periodSelect.value });
    const { total, placements, series, note: caveat } = await getJson("results", { days: periodSelect.value });
    const placementsByRevenue = Object.entries(placements).sort(
      ([, first], [, second]) => second.revenue - first.revenue,
    );
    if (!placementsByRevenue.length) return renderCard(null, renderEmptyState(NO_RESULTS_MESSAGE));
    const { lists, clicks, orders, revenue } = total;
    return [
      renderCard(
        null,
        renderStatistics({
          "Credited revenue": formatMoney(revenue),
          Orders: formatCount(orders),
          Clicks: formatCount(clicks),
          "Clicks per list": formatRatio(clicks, lists),
          Lists: formatCount(lists),
        }),
      ),
      renderCard(
        "By day",
        renderDailyResults(
          series,
          placementsByRevenue.map(([name]) => name),
        ),
      ),
      renderCard(
        "By placement",
        renderTable(
          ["Placement", ...METRIC_COLUMNS],
          placementsByRevenue.map(([name, metrics]) => [h("b", {}, name), ...formatMetricCells(metrics)]),
        ),
        renderNote(
          "An order counts in each placement that has one of its lines. ",
          caveat,
          " ",
          h("a", { href: buildRouteUrl("experiments") }, "Go to experiments"),
        ),
      ),
    ];
  });
  return [
    renderHeading(
      "Results",
      "Purchases of products that the shopper clicked in a list, within seven days.",
      h("span", {}, periodSelect),
    ),
    contentRegion,
  ];
}
