// Model page: live traffic, evaluation results, training input and stored versions.

import { renderLineChart } from "../components/charts.js";
import {
  renderCard,
  renderColumns,
  renderEmptyState,
  renderHeading,
  renderNote,
  renderStatistics,
  renderTable,
} from "../components/layout.js";
import { getJson } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { formatCount, formatDateTime, formatTimeAgo } from "../core/format.js";
import { refreshStatus, subscribeToStatus } from "../core/status.js";
import { renderVersionComparison } from "./model-changes.js";
import { renderQuality, renderQualityBySales } from "./model-quality.js";
import { createTrafficPanel } from "./model-traffic.js";
import { renderVersionsTable } from "./model-versions.js";

// Serialise the status fields whose change requires the page to be re-rendered.
const getStatusFingerprint = ({
  model_version: liveVersion,
  current,
  held,
  waiting,
  faults,
  last_training: lastTraining,
}) => JSON.stringify([liveVersion, current, held, waiting, faults, lastTraining]);

function renderLossCurve({ training }) {
  if (!training?.loss.length) return renderEmptyState("This version has no loss curve.");
  return renderLineChart("Loss during training", training.loss, ["start", `epoch ${training.epochs}`]);
}

function renderInputSummary({ data }) {
  const droppedRows = Object.entries(data.dropped ?? {}).map(([reason, rowCount]) => [reason, formatCount(rowCount)]);
  const nonProductNames = Object.values(data.not_products ?? {});
  return [
    renderStatistics({
      Rows: formatCount(data.rows ?? 0),
      Orders: formatCount(data.orders),
      Items: formatCount(data.items),
      Customers: formatCount(data.customers ?? 0),
    }),
    renderNote(
      data.inputs.join(", "),
      data.newest_event && [h("br"), `Newest order: ${formatDateTime(data.newest_event)}`],
    ),
    droppedRows.length ? renderTable(["Left out", "Rows"], droppedRows) : renderNote("No row was left out."),
    nonProductNames.length > 0 && renderNote(`Not products: ${nonProductNames.join(", ")}`),
  ];
}

export function renderModelPage() {
  const trafficCard = renderCard("Live traffic", createTrafficPanel());
  let renderedFingerprint = null;
  const pageRegion = createAsyncRegion(async () => {
    const status = await getJson("model/status");
    renderedFingerprint = getStatusFingerprint(status);
    const [model, { versions }] = await Promise.all([getJson("model"), getJson("model/versions")]);
    const { model: modelKind, dim: dimensionCount } = model.settings;
    const refreshPage = () => pageRegion.refresh().then(refreshStatus);
    return [
      renderHeading(
        "Model",
        `${model.model_version} · trained ${formatTimeAgo(model.created)} · ${modelKind}, ${dimensionCount} dimensions`,
      ),
      trafficCard,
      renderColumns(
        h(
          "div.stack",
          {},
          renderCard("Quality", renderQuality(model)),
          renderCard("Quality by how often products sold", renderQualityBySales(model)),
        ),
        h(
          "div.stack",
          {},
          renderCard("What was read", renderInputSummary(model)),
          renderCard("Loss during training", renderLossCurve(model)),
        ),
      ),
      renderCard("Versions", renderVersionsTable(versions, status, refreshPage)),
      renderCard("What changed", renderVersionComparison(versions, status)),
    ];
  });
  subscribeToStatus(pageRegion, (status) => {
    trafficCard.lastChild.update(status);
    if (status && pageRegion.ariaBusy !== "true" && getStatusFingerprint(status) !== renderedFingerprint)
      pageRegion.refresh();
  });
  return pageRegion;
}
