// Leaflet layers of the product map. Points are drawn once per canvas tile, so panning and zooming only move tiles.

import { h } from "../core/dom.js";

export const MIN_ZOOM = -2;
const MIN_POINT_RADIUS_PX = 0.8;
const MAX_POINT_RADIUS_PX = 6;
const BASE_POINT_RADIUS_PX = 56; // Multiplied by 2 ** zoom / sqrt(point count).
const POINT_OPACITY = 0.75;
const TILE_SIZE_PX = 256;
const MAX_COORDINATE = 10000;
export const COORDINATE_SCALE = TILE_SIZE_PX / MAX_COORDINATE; // At zoom 0, all points fit in one tile.
const CATEGORY_COLOURS = [
  "#4f7bee",
  "#efb118",
  "#ff725c",
  "#3ca951",
  "#a463f2",
  "#ff8ab7",
  "#17becf",
  "#9c6b4e",
  "#97bbf5",
  "#b5bd22",
  "#c2185b",
];
const OTHER_CATEGORY_COLOUR = "#9498a0";
const LABEL_SIZE = { widthPx: 180, heightPx: 56, maxCharacters: 24 }; // Space reserved for one label.
const MIN_LABEL_EDGE_DISTANCE_PX = LABEL_SIZE.widthPx / 3; // A label closer to the edge would be clipped.

export const getCategoryColour = (points, categoryIndex) =>
  CATEGORY_COLOURS[categoryIndex] ?? (points.categories.length ? OTHER_CATEGORY_COLOUR : CATEGORY_COLOURS[0]);
export const getPointLatLng = ({ x, y }, index) => L.latLng(-y[index] * COORDINATE_SCALE, x[index] * COORDINATE_SCALE);
export const getPointTitle = ({ titles, ids }, index) => String(titles[index] ?? ids[index]);

export function createPointsLayer(points) {
  const { ids, x, y, group: categoryIndices } = points;
  const PointsLayer = L.GridLayer.extend({
    createTile(tile) {
      const canvas = h("canvas", { width: TILE_SIZE_PX * devicePixelRatio, height: TILE_SIZE_PX * devicePixelRatio });
      const context = canvas.getContext("2d");
      const scale = COORDINATE_SCALE * 2 ** tile.z;
      const radius = Math.min(
        MAX_POINT_RADIUS_PX,
        Math.max(MIN_POINT_RADIUS_PX, (2 ** tile.z * BASE_POINT_RADIUS_PX) / Math.sqrt(ids.length)),
      );
      context.scale(devicePixelRatio, devicePixelRatio);
      context.globalAlpha = POINT_OPACITY;
      for (let index = ids.length - 1; index >= 0; index--) {
        // Points are sorted by sales; draw in reverse so that best sellers are on top.
        const left = x[index] * scale - tile.x * TILE_SIZE_PX;
        const top = y[index] * scale - tile.y * TILE_SIZE_PX;
        if (left < -radius || top < -radius || left > TILE_SIZE_PX + radius || top > TILE_SIZE_PX + radius) continue;
        context.fillStyle = getCategoryColour(points, categoryIndices[index]);
        context.beginPath();
        context.arc(left, top, radius, 0, 2 * Math.PI);
        context.fill();
      }
      return canvas;
    },
  });
  return new PointsLayer({ updateWhenZooming: false, minZoom: MIN_ZOOM });
}

// Return the indices of the points in the viewport, in descending order of sales.
export function getVisibleIndices(map, points) {
  const bounds = map.getBounds();
  return [...points.ids.keys()].filter((index) => bounds.contains(getPointLatLng(points, index)));
}

function createLabelMarker(points, index) {
  const titleCharacters = [...getPointTitle(points, index)];
  const text =
    titleCharacters.length > LABEL_SIZE.maxCharacters
      ? `${titleCharacters.slice(0, LABEL_SIZE.maxCharacters - 1).join("")}…`
      : titleCharacters.join("");
  const icon = L.divIcon({ className: "map-label", html: h("span", {}, text), iconSize: [0, 0] });
  return L.marker(getPointLatLng(points, index), { icon, interactive: false, keyboard: false });
}

// Create non-overlapping labels for the points in `visibleIndices`, giving priority to earlier ones.
export function createLabelMarkers(map, points, visibleIndices) {
  const occupiedPositions = [];
  const markers = [];
  for (const index of visibleIndices) {
    const position = map.latLngToContainerPoint(getPointLatLng(points, index));
    if (Math.min(position.x, map.getSize().x - position.x) < MIN_LABEL_EDGE_DISTANCE_PX) continue;
    if (
      occupiedPositions.some(
        ({ x, y }) => Math.abs(x - position.x) < LABEL_SIZE.widthPx && Math.abs(y - position.y) < LABEL_SIZE.heightPx,
      )
    )
      continue;
    occupiedPositions.push(position);
    markers.push(createLabelMarker(points, index));
  }
  return markers;
}
