// Toast notifications.

import { flattenChildren, h } from "./dom.js";

const TOAST_DURATION_SECONDS = 6;
let dismissTimerId;

// Show `text` in the toast. An error, or a toast with a `button` such as Undo, persists until it is closed or replaced.
export function showToast(text, { isError = false, button = null } = {}) {
  const element = document.getElementById("toast");
  const dismissToast = () => {
    if (element.contains(document.activeElement)) document.querySelector("main").focus({ preventScroll: true });
    element.replaceChildren();
  };
  const isPersistent = isError || button;
  dismissToast();
  clearTimeout(dismissTimerId);
  element.classList.toggle("failed", isError);
  element.append(...flattenChildren([h("span", {}, text), button]));
  if (isPersistent) element.append(h("button", { "aria-label": "Close", onclick: dismissToast }, "×"));
  else dismissTimerId = setTimeout(dismissToast, 1000 * TOAST_DURATION_SECONDS);
}
