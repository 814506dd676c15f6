// Async regions: containers for asynchronously loaded content, with loading and error states. Refreshing a region
// preserves the keyboard focus and any click in progress.

import { flattenChildren, h } from "./dom.js";

const MAX_POINTER_PRESS_SECONDS = 2;
const pendingLoads = new Set();
let pointerReleased = Promise.resolve();

// Delay rendering while a button or link is pressed: an element replaced before `pointerup` receives no click event.
function trackPointerPress({ target }) {
  if (!target.closest("button, a")) return;
  pointerReleased = new Promise((resolve) => {
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, 1000 * MAX_POINTER_PRESS_SECONDS); // A context menu or a drag suppresses `pointerup`.
  });
}
addEventListener("pointerdown", trackPointerPress, { capture: true });

// Resolve when no region is loading, including regions created in the meantime.
export async function waitForRegions() {
  while (pendingLoads.size) await Promise.all(pendingLoads);
}

const getFocusKey = (control) => control.dataset.focus || control.ariaLabel || control.name || control.textContent;

// Replace the children of `element` and focus the new control with the same focus key. If there is none, focus
// `element` itself, so that a key press cannot activate a different button.
function replaceChildrenPreservingFocus(element, content) {
  const focusedControl = element.contains(document.activeElement) && document.activeElement;
  element.replaceChildren(...flattenChildren(content));
  if (!focusedControl || focusedControl === element) return;
  const matchingControl = [...element.querySelectorAll(focusedControl.tagName)].find(
    (control) => getFocusKey(control) === getFocusKey(focusedControl),
  );
  (matchingControl ?? element).focus({ preventScroll: true });
}

// Create an element that displays the result of `loadContent()`. Its `refresh()` method reloads the content; if calls
// overlap, only the result of the latest is rendered.
export function createAsyncRegion(loadContent) {
  const element = h("div.stack.region", { tabindex: -1 }, h("p.state", {}, "Loading…"));
  const renderError = (error) =>
    h(
      "p.state.error",
      { role: "alert" },
      error.message,
      h("button", { type: "button", onclick: refresh }, "Try again"),
    );
  let latestLoadId = 0;

  async function loadAndRender() {
    const loadId = ++latestLoadId;
    element.ariaBusy = "true";
    const content = await Promise.resolve().then(loadContent).catch(renderError);
    await pointerReleased;
    if (loadId !== latestLoadId) return;
    replaceChildrenPreservingFocus(element, content);
    element.ariaBusy = "false";
  }

  function refresh() {
    const pendingLoad = loadAndRender().finally(() => pendingLoads.delete(pendingLoad));
    pendingLoads.add(pendingLoad);
    return pendingLoad;
  }

  refresh();
  return Object.assign(element, { refresh });
}
