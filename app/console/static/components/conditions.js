// The editor for attribute conditions such as `price<=20`, and their descriptions.

import { createButton } from "../core/action.js";
import { MAX_QUERY_CHARACTERS, getJson } from "../core/api.js";
import { h } from "../core/dom.js";
import { formatQuantity } from "../core/format.js";
import { createAutocomplete, dispatchInputEvent } from "./autocomplete.js";
import { FieldError, createField, createSelect } from "./form.js";

const EQUALITY_OPERATOR_LABELS = { "=": "is", "!=": "is not" };
const OPERATOR_LABELS = {
  text: EQUALITY_OPERATOR_LABELS,
  number: { "<=": "is at most", ">=": "is at least", "<": "is under", ">": "is over", ...EQUALITY_OPERATOR_LABELS },
  date: { ">=": "is on or after", "<=": "is on or before", ...EQUALITY_OPERATOR_LABELS },
};
const VALUE_FORMATS = {
  number: { pattern: /^-?(\d+\.?\d*|\.\d+)$/, example: "19.99", errorMessage: "Give a number, such as 19.99." },
  date: {
    pattern: /^(\d{4}-\d\d-\d\d.*|[-+]\d+[a-z])$/,
    example: "2027-03-01 or -14d",
    errorMessage: "Give a date such as 2027-03-01, or -14d for 14 days ago.",
  },
};
const MAX_SUGGESTIONS = 8;

export function describeCondition(condition) {
  const [, attribute, operator, value] = condition.match(/^([^=!<>]+)(!=|<=|>=|[=<>])(.*)$/s);
  const isDate = VALUE_FORMATS.date.pattern.test(value.trim());
  return `${attribute.trim()} ${(isDate && OPERATOR_LABELS.date[operator]) || OPERATOR_LABELS.number[operator]} ${value.trim()}`;
}

function createConditionRow(attributes, onRemove) {
  const defaultAttribute = attributes.includes("category") ? "category" : attributes[0];
  const attributeSelect = createSelect(
    attributes.map((name) => [name, name]),
    defaultAttribute,
    { onchange: () => (controlsReady = updateControlsForAttribute()) },
  );
  const operatorSelect = createSelect(Object.entries(EQUALITY_OPERATOR_LABELS));
  const valueInput = h("input", { maxlength: MAX_QUERY_CHARACTERS });
  const searchAttributeValues = (query) =>
    getJson(`admin/attributes/${encodeURIComponent(attributeSelect.value)}`, { q: query, k: MAX_SUGGESTIONS });
  let attributeKind = "text";

  async function updateControlsForAttribute() {
    valueInput.value = "";
    attributeKind = await searchAttributeValues("").then(
      (response) => response.kind,
      () => "text",
    ); // `readCondition` reports request errors.
    operatorSelect.replaceChildren(...createSelect(Object.entries(OPERATOR_LABELS[attributeKind])).children);
    operatorSelect.selectedIndex = 0;
    valueInput.placeholder = VALUE_FORMATS[attributeKind]?.example ?? "Pick a value";
  }
  let controlsReady = updateControlsForAttribute();

  const toSuggestion = (match) => ({
    name: match.value,
    content: [h("span", {}, match.value), h("small", {}, formatQuantity(match.products, "product"))],
    onSelect: () => (valueInput.value = match.value),
  });
  const valueAutocomplete = createAutocomplete(valueInput, async (query) =>
    attributeKind === "text" ? (await searchAttributeValues(query)).values.map(toSuggestion) : [],
  );

  async function assertValueExists(text) {
    const [closestMatch] = (await searchAttributeValues(text)).values;
    if (closestMatch?.value.toLowerCase() === text.toLowerCase()) return;
    const hint = closestMatch ? `Did you mean “${closestMatch.value}”?` : "Pick one from the list.";
    throw new FieldError(valueInput, `No product has the ${attributeSelect.value} “${text}”. ${hint}`);
  }

  async function readCondition() {
    await controlsReady;
    const text = valueInput.value.trim();
    if (!text)
      throw Object.assign(new FieldError(valueInput, "Give a value, or remove this condition."), {
        isIncomplete: true,
      });
    if (attributeKind === "text") await assertValueExists(text);
    else if (!VALUE_FORMATS[attributeKind].pattern.test(text))
      throw new FieldError(valueInput, VALUE_FORMATS[attributeKind].errorMessage);
    return attributeSelect.value + operatorSelect.value + text;
  }

  const row = h(
    "div.condition",
    {},
    createField("Attribute", attributeSelect),
    createField("Test", operatorSelect),
    createField("Value", valueAutocomplete),
    createButton("×", () => onRemove(row), { "aria-label": "Remove this condition" }),
  );
  return Object.assign(row, { readCondition });
}

// Create an editable list of conditions. Its `readConditions()` method resolves to condition strings in the API's
// syntax, or rejects with the first validation error.
export function createConditionsField(buttonText, attributes) {
  const rowContainer = h("div.stack");
  const removeRow = (row) => {
    row.remove();
    addButton.focus();
    dispatchInputEvent(rowContainer);
  };
  const addButton = createButton(buttonText, () => {
    rowContainer.append(createConditionRow(attributes, removeRow));
    rowContainer.lastChild.querySelector("select").focus();
  });
  const hint = h(
    "small.conditions-hint",
    {},
    "A product must meet them all. Of several “is” on one attribute, any will do.",
  );
  return Object.assign(
    h("div.stack.conditions", { hidden: !attributes.length }, rowContainer, hint, h("div", {}, addButton)),
    {
      readConditions: () => Promise.all([...rowContainer.children].map((row) => row.readCondition())),
    },
  );
}
