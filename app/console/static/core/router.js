// Hash-based routing. Page state is stored in the URL, so that links can be shared and Back restores the state.

import { waitForRegions } from "./async-region.js";

const scrollPositions = new Map(); // history entry id -> scrollY
let currentEntryId = null;
let isRevisitedEntry = false;

history.scrollRestoration = "manual";

export function getCurrentRoute() {
  const [name, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  return { name, parameters: new URLSearchParams(query) };
}

export function buildRouteUrl(routeName, parameters = {}) {
  const query = String(new URLSearchParams(parameters));
  return query ? `#/${routeName}?${query}` : `#/${routeName}`;
}

// Replace the URL's query parameters without adding a history entry. Does nothing if `routeName` is no longer the
// current route, which happens when a request finishes after the user has navigated away.
export function updateRouteParameters(routeName, parameters) {
  if (getCurrentRoute().name === routeName)
    history.replaceState(history.state, "", buildRouteUrl(routeName, parameters));
}

// Return true if the current page was reached with Back or Forward.
export const isHistoryTraversal = () => isRevisitedEntry;

// Save the scroll position of the previous history entry and assign an id to the current one.
export function recordNavigation() {
  scrollPositions.set(currentEntryId, scrollY);
  currentEntryId = history.state?.entry ?? Math.random();
  isRevisitedEntry = scrollPositions.has(currentEntryId);
  history.replaceState({ entry: currentEntryId }, "");
}

// Scroll to the top or, after Back or Forward, to the saved position once the page has loaded.
export async function restoreScroll() {
  const initialEntryId = currentEntryId;
  scrollTo(0, 0);
  if (!isRevisitedEntry) return;
  await waitForRegions();
  if (currentEntryId === initialEntryId) scrollTo(0, scrollPositions.get(currentEntryId));
}
