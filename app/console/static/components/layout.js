// Layout components: headings, cards, badges, notices, statistics and tables.

import { h } from "../core/dom.js";

const MAX_NARROW_TABLE_COLUMNS = 3;

export const renderEmptyState = (...children) => h("p.state", {}, children);
export const renderNote = (...children) => h("p.quiet", {}, children);
export const renderColumns = (...children) => h("div.columns", {}, children);
export const renderCard = (title, ...children) => h("section.card.stack", {}, title && h("h2", {}, title), children);

// `tone` is "good", "warning", "bad" or "plain".
export const renderBadge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);
export const renderNotice = (tone, ...children) =>
  h(`div.notice.${tone}`, { role: tone === "plain" ? null : "alert" }, children);

export function renderHeading(title, subtitle, ...controls) {
  return h("div.heading", {}, h("div", {}, h("h1", {}, title), renderNote(subtitle)), controls);
}

export function renderStatistics(valuesByLabel) {
  const renderStatistic = ([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  return h("dl.figures", {}, Object.entries(valuesByLabel).map(renderStatistic));
}

// Render a table. On narrow screens, CSS stacks each row of a wide table and labels its cells from `data-column`.
export function renderTable(columnNames, rows) {
  const renderCell = (content, columnIndex) =>
    h("td", { "data-column": columnNames[columnIndex] }, h("div", {}, content));
  return h(
    columnNames.length > MAX_NARROW_TABLE_COLUMNS ? "table.wide" : "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        columnNames.map((name) => (name ? h("th", { scope: "col" }, name) : h("td"))),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", {}, row.map(renderCell))),
    ),
  );
}
