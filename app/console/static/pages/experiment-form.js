// The form that creates and starts an A/B experiment.

import { FieldError, createField, createFieldset, createForm, createSelect } from "../components/form.js";
import { createButton } from "../core/action.js";
import { LONG_TIMEOUT_SECONDS, sendMutation } from "../core/api.js";
import { h } from "../core/dom.js";

const MAX_NAME_CHARACTERS = 64;
const MIN_SHARE_PERCENT = 1;
const MAX_SHARE_PERCENT = 99;
const SHARE_TOTAL_TOLERANCE_PERCENT = 1;
const MAX_ARMS = 10;
const DEFAULT_WINDOW_HOURS = 168;
const MAX_WINDOW_HOURS = 365 * 24;
const NAME_INPUT_ATTRIBUTES = {
  required: true,
  maxlength: MAX_NAME_CHARACTERS,
  pattern: "[\\p{L}\\p{N}_][\\p{L}\\p{N}_ .:\\-]*",
  title: "Use letters, digits, spaces and - . : only.",
};
const TREATMENTS = [
  [{ off: true }, "No list at all"],
  [{}, "Lists as served now"],
  [{ popular: true }, "Best sellers"],
  [{ diversity: 0.5 }, "More varied lists"],
];
const METRIC_OPTIONS = [
  ["conversion", "Conversion"],
  ["revenue", "Revenue per visitor"],
];

// Return "a", "b", ..., wrapping around after "z".
const getDefaultArmName = (armIndex) => String.fromCharCode(97 + (armIndex % 26));

function createArmRow(treatments, armIndex, onRemove) {
  const options = treatments.map(([arm, text]) => [JSON.stringify(arm), text]);
  const nameInput = h("input", { ...NAME_INPUT_ATTRIBUTES, value: getDefaultArmName(armIndex) });
  const treatmentSelect = createSelect(options, options[armIndex % options.length][0]);
  const shareInput = h("input", {
    type: "number",
    min: MIN_SHARE_PERCENT,
    max: MAX_SHARE_PERCENT,
    step: "any",
    placeholder: "Equal",
  });
  const row = h(
    "div.condition",
    {},
    createField("Arm", nameInput),
    createField("Gives", treatmentSelect),
    createField("Share, in %", shareInput),
    onRemove ? createButton("×", () => onRemove(row), { "aria-label": "Remove this arm" }) : h("span"),
  );
  return Object.assign(row, { inputs: { name: nameInput, treatment: treatmentSelect, share: shareInput } });
}

// Return the arm definitions by name. Throws a FieldError for duplicate names or invalid traffic shares.
function readArms(rows) {
  const arms = new Map();
  for (const { name: nameInput, treatment: treatmentSelect, share: shareInput } of rows.map((row) => row.inputs)) {
    if (arms.has(nameInput.value.trim())) throw new FieldError(nameInput, "Another arm has this name.");
    arms.set(nameInput.value.trim(), {
      ...JSON.parse(treatmentSelect.value),
      ...(shareInput.value && { share: shareInput.valueAsNumber / 100 }),
    });
  }
  const filledShareInputs = rows.map((row) => row.inputs.share).filter((shareInput) => shareInput.value);
  const totalPercent = filledShareInputs.reduce((sum, shareInput) => sum + shareInput.valueAsNumber, 0);
  if (filledShareInputs.length < rows.length && totalPercent >= 100)
    throw new FieldError(filledShareInputs.at(-1), "Leave some shoppers for the other arms.");
  if (filledShareInputs.length === rows.length && Math.abs(totalPercent - 100) > SHARE_TOTAL_TOLERANCE_PERCENT)
    throw new FieldError(filledShareInputs.at(-1), "The shares must add up to 100.");
  return Object.fromEntries(arms);
}

export function createExperimentForm(versions, onStarted) {
  const alternativeVersions = versions.filter(({ served, status }) => !served && status !== "damaged");
  const treatments = [...TREATMENTS, ...alternativeVersions.map(({ version }) => [{ version }, `Version ${version}`])];
  const nameInput = h("input", NAME_INPUT_ATTRIBUTES);
  const metricSelect = createSelect(METRIC_OPTIONS);
  const windowHoursInput = h("input", {
    type: "number",
    required: true,
    min: 0,
    max: MAX_WINDOW_HOURS,
    step: "any",
    value: DEFAULT_WINDOW_HOURS,
  });
  const placementsInput = h("input", { placeholder: "All" });
  const armContainer = h("div.stack", {}, createArmRow(treatments, 0), createArmRow(treatments, 1));

  let nextArmIndex = armContainer.children.length;
  const removeArm = (row) => {
    row.remove();
    addButton.hidden = false;
    addButton.focus();
  };
  const addButton = createButton("Add an arm", () => {
    armContainer.append(createArmRow(treatments, nextArmIndex++, removeArm));
    armContainer.lastChild.inputs.name.focus();
    addButton.hidden = armContainer.children.length === MAX_ARMS;
  });

  async function startExperiment() {
    if (windowHoursInput.valueAsNumber === 0)
      throw new FieldError(windowHoursInput, "The window must be longer than 0 hours.");
    const design = {
      name: nameInput.value.trim(),
      arms: readArms([...armContainer.children]),
      metric: metricSelect.value,
      window_hours: windowHoursInput.valueAsNumber,
      placements: placementsInput.value
        .split(",")
        .map((placement) => placement.trim())
        .filter(Boolean),
    };
    if (!confirm(`Start ${design.name}? Shoppers get its arms at once.`)) return null;
    await sendMutation("POST", "admin/experiments", design, LONG_TIMEOUT_SECONDS);
    await onStarted(design.name);
    return "The experiment is running.";
  }

  return createForm(
    "Start experiment",
    startExperiment,
    h(
      "div.row",
      {},
      createField("Name", nameInput, { name: "name" }),
      createField("The winner goes by", metricSelect),
      createField("Window, in hours", windowHoursInput, {
        name: "window_hours",
        hint: "How long a visitor’s purchases count.",
      }),
      createField("Placements", placementsInput, {
        name: "placements",
        hint: "As under Results, with commas between.",
      }),
    ),
    createFieldset("What to compare", armContainer, h("div", {}, addButton)),
  );
}
