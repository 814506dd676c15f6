// Event handlers for user actions. They prevent duplicate submissions and show the result in a toast.

import { h } from "./dom.js";
import { showToast } from "./toast.js";

function cancelEvent(event) {
  event.preventDefault();
  event.stopPropagation();
}

// Cancel the second click of a double click: after a re-render it could hit a button or link in another row.
function suppressRepeatedClick(event) {
  if (event.detail > 1 && event.target.closest("button, a") && !event.target.closest(".map")) cancelEvent(event);
}

for (const eventType of ["mousedown", "click"]) addEventListener(eventType, suppressRepeatedClick, { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && cancelEvent(event), { capture: true });

const showErrorToast = (error) => showToast(error.message, { isError: true });

function showResultToast(result) {
  if (typeof result === "string") showToast(result);
  else if (result) showToast(result.text, { button: createButton("Undo", result.undo) });
}

// Create an event handler that runs `action`, ignoring further events until it finishes. `action` may return a toast
// message, or `{ text, undo }` where `undo` is another action.
export function createActionHandler(action, onError = showErrorToast) {
  let isRunning = false;
  return async (event) => {
    event.preventDefault();
    if (isRunning) return;
    const control = event.submitter ?? event.currentTarget;
    isRunning = true;
    control.ariaDisabled = "true"; // Setting `disabled` would remove the keyboard focus.
    try {
      showResultToast(await action());
    } catch (error) {
      onError(error);
    } finally {
      isRunning = false;
      control.ariaDisabled = null;
    }
  };
}

// Create a button that runs `action`. `subject` is appended to its aria-label, so that screen readers and focus
// restoration can distinguish buttons with the same text. `variant` is a CSS class.
export function createButton(text, action, { subject = null, variant = null, ...attributes } = {}) {
  const defaultAttributes = {
    type: "button",
    "aria-label": subject && `${text} ${subject}`,
    onclick: createActionHandler(action),
  };
  return h(variant ? `button.${variant}` : "button", { ...defaultAttributes, ...attributes }, text);
}
