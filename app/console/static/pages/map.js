// Map page: a 2D projection of the products. The centre and zoom level are stored in the URL.

import { renderCard, renderEmptyState, renderHeading } from "../components/layout.js";
import { renderItemLink } from "../components/products.js";
import { createButton } from "../core/action.js";
import { LONG_TIMEOUT_SECONDS, getJson } from "../core/api.js";
import { createAsyncRegion, waitForRegions } from "../core/async-region.js";
import { h } from "../core/dom.js";
import { formatCount } from "../core/format.js";
import { updateRouteParameters } from "../core/router.js";
import {
  COORDINATE_SCALE,
  MIN_ZOOM,
  createLabelMarkers,
  createPointsLayer,
  getCategoryColour,
  getPointLatLng,
  getPointTitle,
  getVisibleIndices,
} from "./map-layers.js";

const MAX_HOVER_DISTANCE_PX = 10;
const MAX_CLICK_DISTANCE_PX = 16;
const MAX_ZOOM = 8;
const FIT_PADDING_PX = [40, 32];
const KEYBOARD_HELP_TEXT = "Arrow keys pan, + and - zoom, and Enter opens the product in the middle.";

// Return the index of the point nearest to `{ lat, lng }`, or -1 if none is within `maxDistancePx`.
function findNearestPoint(map, { x, y }, { lat, lng }, maxDistancePx = Infinity) {
  let nearestIndex = -1;
  let minSquaredDistance = (maxDistancePx / 2 ** map.getZoom() / COORDINATE_SCALE) ** 2;
  for (let index = 0; index < x.length; index++) {
    const squaredDistance = (x[index] - lng / COORDINATE_SCALE) ** 2 + (y[index] + lat / COORDINATE_SCALE) ** 2;
    if (squaredDistance < minSquaredDistance) [nearestIndex, minSquaredDistance] = [index, squaredDistance];
  }
  return nearestIndex;
}

function addInteractionHandlers(map, points) {
  const tooltip = L.tooltip({ direction: "top", offset: [0, -6] });
  function openPopup(index) {
    if (index < 0) return;
    const content = renderItemLink(points.ids[index], getPointTitle(points, index));
    L.popup(getPointLatLng(points, index), { content }).openOn(map);
    content.focus({ preventScroll: true });
  }
  map.on("mousemove", ({ latlng }) => {
    const index = findNearestPoint(map, points, latlng, MAX_HOVER_DISTANCE_PX);
    if (index < 0) tooltip.close();
    else
      tooltip
        .setLatLng(getPointLatLng(points, index))
        .setContent(h("span", {}, getPointTitle(points, index)))
        .openOn(map);
  });
  map.on("click", ({ latlng }) => openPopup(findNearestPoint(map, points, latlng, MAX_CLICK_DISTANCE_PX)));
  map.on("keydown", ({ originalEvent }) => {
    if (originalEvent.key !== "Enter" || originalEvent.target !== map.getContainer()) return;
    originalEvent.preventDefault();
    openPopup(findNearestPoint(map, points, map.getCenter()));
  });
}

// Create the Leaflet map in `element`. Returns a function that resets the view to fit all points.
function initialiseMap(element, points, parameters) {
  const dataBounds = L.latLngBounds([...points.ids.keys()].map((index) => getPointLatLng(points, index)));
  const options = {
    crs: L.CRS.Simple,
    minZoom: MIN_ZOOM,
    maxZoom: MAX_ZOOM,
    zoomSnap: 0.25,
    attributionControl: false,
  };
  // Zoom animation is off because its timer throws if the map has been removed.
  const map = L.map(element, { ...options, zoomAnimation: false });
  const labelLayer = L.layerGroup().addTo(map);
  const resetView = () => void map.fitBounds(dataBounds, { padding: FIT_PADDING_PX, animate: false });

  function handleViewChange() {
    const { lat, lng } = map.getCenter();
    const visibleIndices = getVisibleIndices(map, points);
    if (!visibleIndices.length) {
      // The viewport is empty: pan to the nearest point.
      map.panTo(getPointLatLng(points, findNearestPoint(map, points, { lat, lng })), { animate: false });
      return;
    }
    labelLayer.clearLayers();
    for (const marker of createLabelMarkers(map, points, visibleIndices)) labelLayer.addLayer(marker);
    updateRouteParameters("map", { x: lng.toFixed(2), y: lat.toFixed(2), zoom: map.getZoom() });
  }

  resetView();
  map.setMinZoom(map.getZoom());
  const [x, y, zoom] = ["x", "y", "zoom"].map((name) => parseFloat(parameters.get(name)));
  if ([x, y, zoom].every(Number.isFinite)) map.setView([y, x], zoom, { animate: false });
  createPointsLayer(points).addTo(map);
  addInteractionHandlers(map, points);
  map.on("moveend", () => element.offsetWidth && handleViewChange());
  handleViewChange();
  addEventListener("hashchange", () => map.remove(), { once: true });
  return resetView;
}

function renderLegend(points) {
  const renderEntry = (name, categoryIndex) =>
    h("li.key", { style: { "--mark": getCategoryColour(points, categoryIndex) } }, name);
  const hasOtherCategory = points.categories.length > 0 && points.group.includes(-1);
  return h("ul.legend", {}, points.categories.map(renderEntry), hasOtherCategory && renderEntry("Other", -1));
}

export function renderMapPage(parameters) {
  let resetView = () => {};
  const mapRegion = createAsyncRegion(async () => {
    const points = await getJson("console/map.json", {}, { timeoutSeconds: LONG_TIMEOUT_SECONDS });
    if (!points.ids.length) return renderEmptyState("No product can be placed.");
    const element = h("div.map", { role: "application", "aria-label": "Map of the items" });
    waitForRegions().then(() => {
      // Leaflet measures the element, so it must be attached to the document first.
      if (element.isConnected) resetView = initialiseMap(element, points, parameters);
    });
    return [
      renderLegend(points),
      element,
      h("small", {}, `${formatCount(points.ids.length)} products, with best sellers named. ${KEYBOARD_HELP_TEXT}`),
    ];
  });
  return [
    renderHeading(
      "Map",
      "Products that are alike lie close together.",
      createButton("Reset view", () => resetView()),
    ),
    renderCard(null, mapRegion),
  ];
}
