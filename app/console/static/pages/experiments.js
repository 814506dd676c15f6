// Experiments page: the report of one experiment, the form for a new one, and the list of all experiments.

import { renderIntervalChart } from "../components/charts.js";
import {
  renderBadge,
  renderCard,
  renderColumns,
  renderHeading,
  renderNote,
  renderNotice,
  renderTable,
} from "../components/layout.js";
import { createButton } from "../core/action.js";
import { LONG_TIMEOUT_SECONDS, getJson, sendMutation } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { formatCount, formatDateTime, formatMoney, formatPercent } from "../core/format.js";
import { buildRouteUrl } from "../core/router.js";
import { createExperimentForm } from "./experiment-form.js";

const METRICS = {
  conversion: {
    name: "Conversion",
    field: "conversion",
    format: formatPercent,
    formatDifference: (share) => (100 * share).toFixed(1),
    unit: "points",
  },
  revenue: {
    name: "Revenue per visitor",
    field: "revenue_per_visitor",
    format: formatMoney,
    formatDifference: formatMoney,
    unit: "a visitor",
  },
};

const getExperimentPath = (name) => `admin/experiments/${encodeURIComponent(name)}`;
const renderStatusBadge = ({ status }) => renderBadge(status, status === "running" ? "good" : "plain");

function describeArm({ off, popular, version, share, ...parameters }) {
  if (off) return "No list";
  const settings = Object.entries(parameters).map(([name, value]) => `${name} ${value}`);
  return (
    [popular && "Best sellers", version && `Version ${version}`, ...settings].filter(Boolean).join(", ") ||
    "As served now"
  );
}

function renderVerdict({ winner, metric, status }) {
  const metricName = METRICS[metric].name.toLowerCase();
  if (winner)
    return renderNotice("good", h("b", {}, `The winner is “${winner}”.`), ` Its ${metricName} is surely the highest.`);
  if (status === "stopped")
    return renderNotice("plain", h("b", {}, "No winner."), ` No arm’s ${metricName} was surely the highest.`);
  return renderNotice(
    "plain",
    h("b", {}, "No winner yet."),
    ` It goes by ${metricName}. Look as often as you like: the intervals allow for that.`,
  );
}

function renderMetricChart(arms, { name: title, field, format }) {
  const toChartRow = ([name, arm]) => {
    const interval = arm[`${field}_interval`];
    const intervalText = interval ? interval.map(format).join(" to ") : "too few buyers";
    const value = arm.closed[field];
    return { name, value, interval, text: [h("b", {}, format(value)), h("small.line", {}, intervalText)] };
  };
  return h("div.stack", {}, h("h3", {}, `${title}, with 95% intervals`), renderIntervalChart(arms.map(toChartRow)));
}

const renderArmName = (name, arm) => [h("b", {}, name), h("small.line", {}, describeArm(arm.design))];
const formatTotals = ({ visitors, buyers, revenue }) => [
  formatCount(visitors),
  formatCount(buyers),
  formatMoney(revenue),
];

function renderArmsTable(arms, { formatDifference, unit }) {
  const formatSignedDifference = (value) => (value > 0 ? `+${formatDifference(value)}` : formatDifference(value));
  const renderRow = ([name, arm]) => [
    renderArmName(name, arm),
    formatPercent(arm.share),
    ...formatTotals(arm.closed),
    arm.difference_interval ? `${arm.difference_interval.map(formatSignedDifference).join(" to ")} ${unit}` : "–",
  ];
  return renderTable(["Arm", "Share", "Visitors", "Buyers", "Revenue", "Against the first"], arms.map(renderRow));
}

function describeWindows(report) {
  const windowCount = report.closed_windows + report.open_windows;
  return (
    `Purchases count for ${report.window_hours} hours after a visitor’s first list. ` +
    `${formatCount(report.closed_windows)} of ${formatCount(windowCount)} windows are closed, and only those decide the winner.`
  );
}

function renderProvisionalResults(arms, status) {
  const renderRow = ([name, arm]) => [
    renderArmName(name, arm),
    formatPercent(arm.share),
    ...formatTotals(arm),
    formatPercent(arm.conversion),
    formatMoney(arm.revenue_per_visitor),
  ];
  const openWindowsText = status === "stopped" ? "windows that were open at the stop, and never close" : "open windows";
  return h(
    "div.stack",
    {},
    h("h3", {}, "All visitors ", renderBadge("provisional", "warning")),
    renderNote(
      `These figures include ${openWindowsText}. An arm that only brings purchases forward looks better here.`,
    ),
    renderTable(
      ["Arm", "Share", "Visitors", "Buyers", "Revenue", "Conversion", "Revenue per visitor"],
      arms.map(renderRow),
    ),
  );
}

function formatStopConfirmation({ name, open_windows: openWindowCount }) {
  const question = `Stop ${name}? Every shopper then gets the usual lists, and it cannot be resumed.`;
  if (!openWindowCount) return question;
  return `${question} Windows that are still open (${formatCount(openWindowCount)}) will never count towards the winner.`;
}

function renderReportCard(report, refresh) {
  const arms = Object.entries(report.arms);
  const stopExperiment = async () => {
    if (!confirm(formatStopConfirmation(report))) return null;
    await sendMutation("POST", `${getExperimentPath(report.name)}/stop`, undefined, LONG_TIMEOUT_SECONDS);
    await refresh();
    return "The experiment is stopped.";
  };
  const period = report.stopped
    ? `${formatDateTime(report.started)} to ${formatDateTime(report.stopped)}`
    : `Since ${formatDateTime(report.started)}`;
  return renderCard(
    null,
    h(
      "div.heading",
      {},
      h(
        "div",
        {},
        h("h2", {}, report.name, " ", renderStatusBadge(report)),
        renderNote(`${period}, in ${report.placements.join(", ") || "all placements"}`),
      ),
      report.status === "running" &&
        h(
          "span.buttons",
          {},
          createButton("Refresh", refresh),
          createButton("Stop", stopExperiment, { variant: "danger" }),
        ),
    ),
    report.warnings.map((warning) => renderNotice("warning", warning)),
    renderVerdict(report),
    report.window_hours !== null && renderNote(describeWindows(report)),
    report.closed_windows > 0 && [
      report.provisional && h("h3", {}, "Closed windows"),
      renderColumns(Object.values(METRICS).map((metric) => renderMetricChart(arms, metric))),
      renderArmsTable(arms, METRICS[report.metric]),
    ],
    (report.provisional || report.closed_windows === 0) && renderProvisionalResults(arms, report.status),
  );
}

function renderExperimentList(experiments) {
  const renderRow = (experiment) => [
    h("a", { href: buildRouteUrl("experiments", { name: experiment.name }) }, experiment.name),
    renderStatusBadge(experiment),
    formatDateTime(experiment.started),
  ];
  return renderCard("All experiments", renderTable(["Name", "Status", "Started"], experiments.map(renderRow)));
}

export function renderExperimentsPage(parameters) {
  let selectedName = parameters.get("name");
  const handleStarted = (name) => {
    selectedName = name;
    return contentRegion.refresh();
  };
  const contentRegion = createAsyncRegion(async () => {
    const { experiments } = await getJson("admin/experiments");
    const name = selectedName ?? experiments[0]?.name;
    const isRunning = experiments.some((experiment) => experiment.status === "running");
    return [
      name && renderReportCard(await getJson(getExperimentPath(name)), contentRegion.refresh),
      !isRunning &&
        renderCard("New experiment", createExperimentForm((await getJson("model/versions")).versions, handleStarted)),
      experiments.length > 1 && renderExperimentList(experiments),
    ];
  });
  return [
    renderHeading(
      "Experiments",
      "Shoppers are split at random, and all that they buy in their window counts. One runs at a time.",
    ),
    contentRegion,
  ];
}
