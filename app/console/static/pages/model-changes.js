// Comparison of two model versions: added and removed items, and changes to the similar-item lists.

import { createField, createSelect } from "../components/form.js";
import { renderEmptyState, renderNote, renderStatistics, renderTable } from "../components/layout.js";
import { renderItemLink } from "../components/products.js";
import { LONG_TIMEOUT_SECONDS, getJson } from "../core/api.js";
import { createAsyncRegion } from "../core/async-region.js";
import { h, intersperse } from "../core/dom.js";
import { formatCount, formatPercent } from "../core/format.js";

const COMPARED_NEIGHBOUR_COUNT = 10;
const MAX_LISTED_DIFFERENCES = 3;

function renderComparison({ neighbours_kept: keptFraction, added, gone: removed, most_changed: mostChanged, titles }) {
  const titlesById = new Map(Object.entries(titles));
  const renderTitledLink = (id) => renderItemLink(id, titlesById.get(id) ?? id);
  const renderExamples = (title, { count, examples }) =>
    count > 0 &&
    h(
      "p",
      {},
      h("b", {}, `${title}: `),
      intersperse(examples.map(renderTitledLink), ", "),
      count > examples.length && " and more",
    );
  const renderMissingItems = (ids, otherIds, tag) =>
    ids
      .filter((id) => !otherIds.includes(id))
      .slice(0, MAX_LISTED_DIFFERENCES)
      .map((id) => h("small.line", {}, h(tag, {}, titlesById.get(id) ?? id)));
  const renderRow = ({ item_id: itemId, neighbours_kept: itemKeptFraction, before, now: after }) => [
    renderTitledLink(itemId),
    formatCount(COMPARED_NEIGHBOUR_COUNT * itemKeptFraction),
    renderMissingItems(before, after, "del"),
    renderMissingItems(after, before, "ins"),
  ];
  const changedItems = mostChanged.filter((item) => item.neighbours_kept < 1);
  return [
    renderStatistics({
      "Neighbours kept": formatPercent(keptFraction),
      "Items added": formatCount(added.count),
      "Items gone": formatCount(removed.count),
    }),
    renderExamples("Added", added),
    renderExamples("Gone", removed),
    changedItems.length > 0 && [
      renderNote(
        "The best sellers whose similar products changed most, and the first that left and came. Stock and rules are left aside.",
      ),
      renderTable(["Product", "Kept of ten", "Before", "Now"], changedItems.map(renderRow)),
    ],
  ];
}

export function renderVersionComparison(versions, { model_version: liveVersion, previous: previousVersion }) {
  const intactVersions = versions.filter(({ status }) => status !== "damaged").map(({ version }) => version);
  const baselineVersion = intactVersions.includes(previousVersion)
    ? previousVersion
    : intactVersions.find((version) => version !== liveVersion);
  if (!baselineVersion) return renderEmptyState("There is only one version so far.");
  const labelSuffixes = { [previousVersion]: " (live before)", [liveVersion]: " (live now)" };
  const options = intactVersions.map((version) => [version, version + (labelSuffixes[version] ?? "")]);
  const createVersionSelect = (selectedVersion, name) =>
    createSelect(options, selectedVersion, { name, onchange: () => comparisonRegion.refresh() });
  const [fromSelect, toSelect] = [createVersionSelect(baselineVersion, "old"), createVersionSelect(liveVersion, "new")];
  const comparisonRegion = createAsyncRegion(async () =>
    renderComparison(
      await getJson(
        "model/changes",
        { old: fromSelect.value, new: toSelect.value },
        { timeoutSeconds: LONG_TIMEOUT_SECONDS },
      ),
    ),
  );
  return [h("div.row", {}, createField("From", fromSelect), createField("To", toSelect)), comparisonRegion];
}
