// The form for a new merchandising rule, with a live preview.

import { createProductsField } from "../components/autocomplete.js";
import { createConditionsField } from "../components/conditions.js";
import {
  FieldError,
  createCheckbox,
  createField,
  createFieldset,
  createForm,
  createSelect,
  showFieldError,
  validateControls,
} from "../components/form.js";
import { renderCard, renderColumns } from "../components/layout.js";
import { postQuery, sendMutation } from "../core/api.js";
import { debounce, h } from "../core/dom.js";
import { formatCount, formatListName } from "../core/format.js";
import { BLOCK_WARNING_FRACTION, createRulePreview } from "./rule-preview.js";

const MAX_PIN_POSITION = 100;
const MAX_PINNED_ITEMS = 100;
const MIN_BOOST_FACTOR = 0.01;
const MAX_BOOST_FACTOR = 1000;
const DEFAULT_BOOST_FACTOR = 2;
const ACTION_OPTIONS = [
  ["pin", "Pin: put at a position"],
  ["boost", "Boost: multiply the score"],
  ["bury", "Bury: show only if nothing else is left"],
  ["block", "Block: never show"],
];
const INPUT_DEBOUNCE_MS = 300;

const createNumberInput = (attributes) => h("input", { type: "number", ...attributes });

// Each section is an element whose `readRuleFields()` method returns its fields of the rule, or throws a FieldError.

function createActionSection() {
  const positionInput = createNumberInput({ min: 1, max: MAX_PIN_POSITION, value: 1, required: true });
  const limitInput = createNumberInput({ min: 1, max: MAX_PINNED_ITEMS, placeholder: "All" });
  const factorInput = createNumberInput({
    min: MIN_BOOST_FACTOR,
    max: MAX_BOOST_FACTOR,
    step: "any",
    value: DEFAULT_BOOST_FACTOR,
    required: true,
  });
  const pinFields = h(
    "div.row",
    {},
    createField("Position", positionInput, { name: "position" }),
    createField("Most places", limitInput, { name: "limit", hint: "It picks the best for each list." }),
  );
  const boostField = createField("Factor", factorInput, {
    name: "factor",
    hint: "1.25 is a quarter more; under 1 is less.",
  });
  const updateFieldVisibility = () => {
    pinFields.hidden = actionSelect.value !== "pin";
    boostField.hidden = actionSelect.value !== "boost";
  };
  const actionSelect = createSelect(ACTION_OPTIONS, "pin", { oninput: updateFieldVisibility });
  updateFieldVisibility();
  const readRuleFields = () => ({
    action: actionSelect.value,
    ...(!pinFields.hidden && {
      position: positionInput.valueAsNumber,
      limit: limitInput.value ? limitInput.valueAsNumber : null,
    }),
    ...(!boostField.hidden && { factor: factorInput.valueAsNumber }),
  });
  return Object.assign(h("div.stack", {}, createField("Action", actionSelect), pinFields, boostField), {
    readRuleFields,
  });
}

function createProductsSection(attributes) {
  const productsField = createProductsField("Products", {
    name: "items",
    hint: "With conditions too, only those of them that meet the conditions.",
  });
  const conditionsField = createConditionsField("Add a condition", attributes);
  async function readRuleFields() {
    const selection = { items: productsField.getIds(), where: await conditionsField.readConditions() };
    if (selection.items.length || selection.where.length) return selection;
    throw Object.assign(new FieldError(productsField.input, "Pick a product, or add a condition."), {
      isIncomplete: true,
    });
  }
  return Object.assign(createFieldset("Which products", productsField, conditionsField), {
    readRuleFields,
    productsField,
  });
}

function createScopeSection(attributes, listKinds) {
  const checkboxes = listKinds.map((kind) => h("input", { type: "checkbox", value: kind }));
  const checkboxGroup = h(
    "div.checks",
    { role: "group", "aria-label": "Only on these lists" },
    h("span.label", {}, "Only on these lists (none ticked means all)"),
    checkboxes.map((checkbox) => createCheckbox(formatListName(checkbox.value), checkbox)),
  );
  const productsField = createProductsField("Only beside", {
    name: "for_items",
    hint: "On their pages, and in carts that hold them.",
  });
  const conditionsField = createConditionsField("Only beside products where…", attributes);
  const readRuleFields = async () => ({
    lists: checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value),
    for_items: productsField.getIds(),
    for_where: await conditionsField.readConditions(),
  });
  return Object.assign(createFieldset("Where", checkboxGroup, productsField, conditionsField), {
    readRuleFields,
    productsField,
  });
}

// Create a date input and an optional time input. `readInstant()` returns a Date, or null if both are empty. An end
// date without a time means the following midnight, so that the whole day is included.
function createDateTimeFields(label, name, hint) {
  const [dateInput, timeInput] = [h("input", { type: "date", max: "9999-12-30" }), h("input", { type: "time" })];
  function readInstant() {
    if (timeInput.value && !dateInput.value) throw new FieldError(dateInput, "A time needs a date.");
    if (!dateInput.value) return null;
    const instant = new Date(`${dateInput.value}T${timeInput.value || "00:00"}`);
    if (name === "end" && !timeInput.value) instant.setDate(instant.getDate() + 1);
    return instant;
  }
  const row = h(
    "div.row",
    {},
    createField(label, dateInput, { name }),
    createField(`${label} time`, timeInput, { hint }),
  );
  return Object.assign(row, { dateInput, readInstant });
}

function createPeriodSection() {
  const startFields = createDateTimeFields("From", "start", "If empty, the start of that day.");
  const endFields = createDateTimeFields("Until", "end", "If empty, the end of that day.");
  function readRuleFields() {
    const [start, end] = [startFields.readInstant(), endFields.readInstant()];
    if (start && end && end <= start) throw new FieldError(endFields.dateInput, "The end must be after the start.");
    if (end && end <= Date.now()) throw new FieldError(endFields.dateInput, "That time has passed.");
    return { start: start?.toISOString() ?? null, end: end?.toISOString() ?? null };
  }
  return Object.assign(createFieldset("When, in your own time zone", startFields, endFields), { readRuleFields });
}

// Return whether to save `rule`. Throws if it matches no product, and asks for confirmation if it blocks most products.
async function confirmRule(rule) {
  const {
    matches: matchCount,
    for_matches: queryMatchCount,
    products: productCount,
  } = await postQuery("admin/rules/preview", { rule });
  if (matchCount === 0) throw new Error("No product meets all of these conditions, so the rule would do nothing.");
  if (queryMatchCount === 0)
    throw new Error("No product meets all that is asked under “Where”, so the rule would do nothing.");
  const isBroadBlock = rule.action === "block" && matchCount > productCount * BLOCK_WARNING_FRACTION;
  return (
    !isBroadBlock ||
    confirm(`This blocks ${formatCount(matchCount)} of your ${formatCount(productCount)} products. Add it?`)
  );
}

// `attributes` and `listKinds` are the attribute names and list kinds that a rule can refer to.
export function createRuleEditor({ attributes, lists: listKinds }, onSaved) {
  const sections = [
    createActionSection(),
    createProductsSection(attributes),
    createScopeSection(attributes, listKinds),
    createPeriodSection(),
  ];

  async function readRule() {
    validateControls(formElement);
    return Object.assign({}, ...(await Promise.all(sections.map(async (section) => section.readRuleFields()))));
  }

  async function saveRule() {
    for (const section of sections) section.productsField?.assertNoPendingInput();
    const rule = await readRule();
    if (!(await confirmRule(rule))) return null;
    await sendMutation("POST", "admin/rules", rule);
    await onSaved();
    return "The rule is added.";
  }

  // Show a validation error from the preview, unless the field is incomplete or still has the focus.
  function showValidationError(error) {
    if (!error.isIncomplete && error.control !== document.activeElement) showFieldError(formElement, error);
  }

  const formElement = createForm("Add rule", saveRule, sections);
  const preview = createRulePreview(readRule, showValidationError, listKinds);
  for (const eventType of ["input", "change"])
    formElement.addEventListener(eventType, debounce(preview.refresh, INPUT_DEBOUNCE_MS));
  return renderColumns(renderCard("New rule", formElement), preview);
}
