// Console entry point: the route table, the navigation menu and the account controls.

import { renderIcon } from "./components/icons.js";
import { renderHeading } from "./components/layout.js";
import { mountNotices } from "./components/notices.js";
import { authenticate, clearKey, hasKey, hasRole, validateStoredKey } from "./core/auth.js";
import { h } from "./core/dom.js";
import { getCurrentRoute, recordNavigation, restoreScroll } from "./core/router.js";
import { refreshStatus } from "./core/status.js";
import { showToast } from "./core/toast.js";
import { renderCartPage } from "./pages/cart.js";
import { renderExperimentsPage } from "./pages/experiments.js";
import { renderItemPage } from "./pages/item.js";
import { renderLoginPage } from "./pages/login.js";
import { renderMapPage } from "./pages/map.js";
import { renderModelPage } from "./pages/model.js";
import { renderResultsPage } from "./pages/results.js";
import { renderRulesPage } from "./pages/rules.js";
import { renderSearchPage } from "./pages/search.js";
import { renderTrendingPage } from "./pages/trending.js";

// Routes by name. A route with a `parentRoute` has no menu link and highlights the link of that route instead.
const ROUTES = new Map([
  ["", { title: "Items", render: renderSearchPage }],
  ["item", { title: "Item", render: renderItemPage, parentRoute: "" }],
  ["cart", { title: "Cart", render: renderCartPage }],
  ["trending", { title: "Trending", render: renderTrendingPage }],
  ["map", { title: "Map", render: renderMapPage }],
  ["rules", { title: "Rules", render: renderRulesPage, requiredRole: "admin" }],
  ["results", { title: "Results", render: renderResultsPage, requiredRole: "monitor" }],
  ["experiments", { title: "Experiments", render: renderExperimentsPage, requiredRole: "admin" }],
  ["model", { title: "Model", render: renderModelPage, requiredRole: "monitor" }],
]);
const NOT_FOUND_ROUTE = {
  title: "Not found",
  render: () => renderHeading("There is no such page", "Choose one from the menu."),
};

const mainElement = document.querySelector("main");
const navigationLinks = new Map(
  [...ROUTES]
    .filter(([, route]) => route.parentRoute === undefined)
    .map(([name, { title }]) => [name, h("a", { href: `#/${name}` }, renderIcon(title), title)]),
);

function renderAccountControls() {
  if (!hasKey())
    return [h("button", { onclick: () => setMainContent(renderLoginPage(null, renderCurrentPage)) }, "Enter a key")];
  const role = ["admin", "monitor", "api"].find(hasRole);
  const logOut = () => {
    clearKey();
    renderCurrentPage();
    mainElement.focus();
  };
  return [h("small", {}, role && `${role} key`), h("button", { onclick: logOut }, "Lock")];
}

function setMainContent(content) {
  mainElement.replaceChildren(h("div.stack", {}, content));
  mainElement.querySelector("[autofocus]")?.focus({ preventScroll: true });
}

function renderCurrentPage() {
  const { name, parameters } = getCurrentRoute();
  const route = ROUTES.get(name) ?? NOT_FOUND_ROUTE;
  document.title = `${route.title} · item2vec`;
  for (const [routeName, link] of navigationLinks)
    link.ariaCurrent = routeName === (route.parentRoute ?? name) ? "page" : null;
  document.getElementById("account").replaceChildren(...renderAccountControls());
  mainElement.focus({ preventScroll: true });
  setMainContent(
    route.requiredRole && !hasRole(route.requiredRole)
      ? renderLoginPage(route.requiredRole, renderCurrentPage)
      : route.render(parameters),
  );
  refreshStatus();
}

// Log in with the key in a `#key=...&page=...` URL, as printed by `item2vec serve`, and remove it from the URL.
// Browsers never send the fragment to the server.
async function consumeKeyFromUrl() {
  const [encodedKey, routeName = ""] = location.hash.slice("#key=".length).split("&page=");
  history.replaceState(null, "", `#/${routeName}`);
  await authenticate(decodeURIComponent(encodedKey));
}

async function handleNavigation() {
  const authentication = location.hash.startsWith("#key=") ? consumeKeyFromUrl() : validateStoredKey();
  await authentication.catch((error) => showToast(error.message, { isError: true }));
  recordNavigation();
  renderCurrentPage();
  await restoreScroll();
}

document.querySelector("nav").append(...navigationLinks.values());
mountNotices(document.getElementById("notices"));
addEventListener("hashchange", handleNavigation);
handleNavigation();
