// Login page: prompts for an API key.

import { createField, createForm } from "../components/form.js";
import { renderCard, renderHeading } from "../components/layout.js";
import { authenticate } from "../core/auth.js";
import { h } from "../core/dom.js";

const KEY_HELP_TEXT =
  "ITEM2VEC_MONITOR_KEY shows the model and the results. ITEM2VEC_ADMIN_KEY can also change what is served.";

// `requiredRole` is the role that the requested page requires, or null.
export function renderLoginPage(requiredRole, onAuthenticated) {
  const keyInput = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const submitKey = async () => {
    await authenticate(keyInput.value.trim(), requiredRole);
    onAuthenticated();
  };
  const title =
    { admin: "This page needs the admin key", monitor: "This page needs a key" }[requiredRole] ?? "Enter a key";
  const keyField = createField("Key", keyInput, { name: "key", hint: "It stays in this tab." });
  return [
    renderHeading(title, KEY_HELP_TEXT),
    h("div.narrow", {}, renderCard(null, createForm("Unlock", submitKey, keyField))),
  ];
}
