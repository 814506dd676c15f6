// Form controls, validation and inline error messages.

import { createActionHandler } from "../core/action.js";
import { h } from "../core/dom.js";
import { capitalise } from "../core/format.js";

const CONTROL_SELECTOR = "input, select";
let fieldCount = 0;

// A validation error for the input or select element `control`. Callers set `isIncomplete` on it if the value is
// missing rather than invalid.
export class FieldError extends Error {
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

// Create a labelled field. `content` is a control or an element that contains one. `name` is the API parameter name,
// which `showFieldError` matches against `ApiError.field`.
export function createField(labelText, content, { name = null, hint = null } = {}) {
  const control = content.matches(CONTROL_SELECTOR) ? content : content.querySelector(CONTROL_SELECTOR);
  control.id = `field-${++fieldCount}`;
  control.setAttribute("aria-describedby", `${control.id}-error ${control.id}-hint`);
  return h(
    "div.field",
    { "data-name": name },
    h("label", { for: control.id }, labelText),
    content,
    h("small.field-error", { id: `${control.id}-error` }),
    h("small", { id: `${control.id}-hint` }, hint),
  );
}

// `options` is an array of `[value, text]` pairs.
export function createSelect(options, selectedValue, attributes = {}) {
  return h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value, selected: value === selectedValue }, text)),
  );
}

export const createCheckbox = (labelText, input) => h("label.check", {}, input, labelText);
export const createFieldset = (title, ...children) => h("fieldset.stack", {}, h("legend", {}, title), children);

export function clearErrors(root) {
  for (const errorElement of root.querySelectorAll(".field-error")) {
    errorElement.replaceChildren();
    errorElement.role = null;
  }
  for (const control of root.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

// Show `error` next to its field and return the field's control, or null if no field under `root` matches.
export function showFieldError(root, error) {
  const matchingField = [...root.querySelectorAll(".field")].find(
    ({ dataset }) => dataset.name && dataset.name === error.field,
  );
  const control = error.control ?? matchingField?.querySelector(CONTROL_SELECTOR);
  if (!control) return null;
  const errorElement = control.closest(".field").querySelector(".field-error");
  errorElement.role = "alert";
  const prefix = `${error.field}: `;
  errorElement.textContent = capitalise(
    error.message.startsWith(prefix) ? error.message.slice(prefix.length) : error.message,
  );
  control.ariaInvalid = "true";
  return control;
}

function getValidationMessage({ validity, type, min, max, title }) {
  if (validity.valueMissing) return "Fill this in.";
  if (validity.patternMismatch) return title;
  if (type !== "number") return "Give a whole date and time, or leave this empty.";
  return validity.stepMismatch ? "Give a whole number." : `Give a number from ${min} to ${max}.`;
}

// Throw a FieldError for the first visible control that fails HTML constraint validation.
export function validateControls(root) {
  const invalidControl = [...root.querySelectorAll(CONTROL_SELECTOR)].find(
    (control) => !control.closest("[hidden]") && !control.validity.valid,
  );
  if (invalidControl) throw new FieldError(invalidControl, getValidationMessage(invalidControl));
}

// Create a form that validates its controls and then runs the action `onSubmit` (see `createActionHandler`). Errors
// that match no field are shown above the submit button.
export function createForm(buttonText, onSubmit, ...children) {
  const formErrorElement = h("p.field-error");
  const validateAndSubmit = () => {
    clearErrors(formElement);
    validateControls(formElement);
    return onSubmit();
  };
  const showSubmitError = (error) => {
    clearErrors(formElement);
    const control = showFieldError(formElement, error);
    if (control) control.focus();
    else Object.assign(formErrorElement, { role: "alert", textContent: error.message });
  };
  const handleInput = ({ target }) => clearErrors(target.closest(".field") ?? formElement);
  const formElement = h(
    "form.stack",
    { novalidate: true, onsubmit: createActionHandler(validateAndSubmit, showSubmitError), oninput: handleInput },
    children,
    formErrorElement,
    h("div", {}, h("button.primary", {}, buttonText)),
  );
  return formElement;
}
