// SVG icons for the navigation menu, keyed by page title.

import { h } from "../core/dom.js";

const ICON_PATHS = {
  Items: "M9 3a6 6 0 1 0 0 12A6 6 0 0 0 9 3M13.5 13.5 17.5 17.5",
  Cart: "M2 3h2.5l2 10h9l2-7H5.5M7.5 16.5h.5M14 16.5h.5",
  Trending: "M2 15l5-5 3.5 3L18 5M13 5h5v5",
  Map: "M2 5l5-2 6 2 5-2v12l-5 2-6-2-5 2zM7 3v12M13 5v12",
  Rules: "M3 6h14M3 14h14M7 3.5v5M13 11.5v5",
  Results: "M4 17v-6M10 17V3M16 17V8",
  Experiments: "M7 2.5h6M8 2.5V8l-4.5 8a1 1 0 0 0 1 1.5h11a1 1 0 0 0 1-1.5L12 8V2.5M5.5 13h9",
  Model: "M10 2l8 4-8 4-8-4zM2 10l8 4 8-4M2 14l8 4 8-4",
};

export const renderIcon = (pageTitle) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": true }, h("path", { d: ICON_PATHS[pageTitle] }));
