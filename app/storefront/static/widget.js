// <item2vec-list kind="similar" item="1001" placement="product-page"> renders a recommendation list as cards.
// No data is stored and no event is sent until the page sets <html data-item2vec-consent="true">.
(() => {
  "use strict";
  if (customElements.get("item2vec-list")) return;

  const script = document.currentScript ?? document.querySelector('script[type="module"][src*="/widget.js"]');
  const serviceUrl = new URL(".", script.src);

  const CONSENT_ATTRIBUTE = "data-item2vec-consent";
  const STORAGE_KEY = "item2vec-visitor";
  const DEFAULT_TIMEOUT_MS = 3000;
  const VISITOR_ID_BYTES = 16;
  const MIDDLE_MOUSE_BUTTON = 1;
  const SINGLE_ITEM_KINDS = ["similar", "bought-together"];
  // Attributes sent as the list parameters of the same name, grouped by type.
  const SCALAR_ATTRIBUTES = ["k", "offset", "diversity", "keep-order", "placement"];
  const BOOLEAN_ATTRIBUTES = ["fallback", "fill", "repeats"];
  const ARRAY_SEPARATORS = {
    items: ",",
    candidates: ",",
    exclude: ",",
    same: ",",
    different: ",",
    fields: ",",
    where: ";",
  };

  // HTTP client

  const loggedWarnings = new Set();

  function warnOnce(message) {
    if (!loggedWarnings.has(message)) console.warn(`item2vec: ${message}`);
    loggedWarnings.add(message);
  }

  // fetch() hides the cause of a failure. If a no-cors request succeeds, the cause was CORS.
  async function diagnoseFetchError() {
    try {
      await fetch(new URL("health/live", serviceUrl), { mode: "no-cors", credentials: "omit" });
      return `this page may not read the service's answers. Start it with --cors-origin ${location.origin}`;
    } catch {
      return `${serviceUrl} cannot be reached. Is it running, and does this page's connect-src allow it?`;
    }
  }

  async function fetchJson(path, options) {
    let response;
    try {
      response = await fetch(new URL(path, serviceUrl), { credentials: "omit", ...options });
    } catch (error) {
      throw options.signal?.aborted ? error : new Error(await diagnoseFetchError());
    }
    if (response.ok) return response.json();
    if (response.status === 401 && path === "events") {
      throw new Error("views and clicks are not recorded. Start the service with --track");
    }
    const errorBody = await response.json().catch(() => ({}));
    throw new Error(errorBody.detail ?? `the service answered ${response.status}.`);
  }

  // Consent and event tracking

  const getConsent = () => document.documentElement.getAttribute(CONSENT_ATTRIBUTE);

  // Not cached, so that withdrawing consent in one tab applies to all tabs.
  function getVisitorId() {
    if (getConsent() !== "true" || document.prerendering) return null;
    try {
      return localStorage.getItem(STORAGE_KEY);
    } catch {
      return null; // A per-page id would count one shopper many times.
    }
  }

  function generateRandomId() {
    const bytes = crypto.getRandomValues(new Uint8Array(VISITOR_ID_BYTES)); // randomUUID requires HTTPS.
    return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  }

  const connectedLists = new Set();
  let lastVisitorId;

  function applyConsent() {
    if (!["true", "false"].includes(getConsent()) || document.prerendering) return;
    try {
      if (getConsent() === "false") localStorage.removeItem(STORAGE_KEY);
      else if (!getVisitorId()) localStorage.setItem(STORAGE_KEY, generateRandomId());
    } catch {
      warnOnce("the browser refuses storage, so this shopper is not counted.");
    }
    if (lastVisitorId === getVisitorId()) return;
    lastVisitorId = getVisitorId();
    for (const list of connectedLists) list.update();
    document.dispatchEvent(new CustomEvent("item2vec:visitor", { detail: { visitorId: lastVisitorId } }));
  }

  // `keepalive` lets the request complete after unload. A text/plain body avoids a CORS preflight.
  function trackEvent(type, itemId, listId) {
    const visitorId = getVisitorId();
    if (!visitorId) return;
    const body = JSON.stringify({ events: [{ type, item_id: itemId, visitor_id: visitorId, list_id: listId }] });
    fetchJson("events", { method: "POST", body, keepalive: true }).catch((error) => warnOnce(error.message));
  }

  let lastViewKey;

  // Send one view event, even if several lists have the same item.
  function trackView(itemId) {
    const viewKey = `${getVisitorId()} ${itemId}`;
    if (viewKey !== lastViewKey) trackEvent("view", itemId);
    lastViewKey = viewKey;
  }

  // Request construction

  function parseArray(text, separator) {
    if (text.trim().startsWith("[")) return JSON.parse(text).map(String);
    return text
      .split(separator)
      .map((value) => value.trim())
      .filter(Boolean);
  }

  function readParameters(list) {
    const parameters = {};
    for (const { name, value } of list.attributes) {
      if (SCALAR_ATTRIBUTES.includes(name) && value) parameters[name.replace("-", "_")] = value;
      if (BOOLEAN_ATTRIBUTES.includes(name)) parameters[name] = value !== "false";
      if (Object.hasOwn(ARRAY_SEPARATORS, name)) parameters[name] = parseArray(value, ARRAY_SEPARATORS[name]);
    }
    if (getVisitorId()) parameters.visitor_id = getVisitorId();
    return parameters;
  }

  // Prefer GET, which is cacheable and needs no preflight. Returns null if a required `item` is missing.
  function buildRequest(list) {
    const kind = list.getAttribute("kind") ?? "";
    const item = list.getAttribute("item");
    const { items = [], ...parameters } = readParameters(list);
    if (!/^[a-z-]+$/.test(kind)) throw new Error('give the list a kind, such as kind="similar".');

    let path = kind;
    if (SINGLE_ITEM_KINDS.includes(kind)) {
      if (!item) return null;
      path += `/${encodeURIComponent(item)}`;
    } else if (item) {
      items.push(item);
    }
    if (parameters.candidates) {
      const body = JSON.stringify({ ...parameters, items });
      return { path, method: "POST", headers: { "content-type": "application/json" }, body };
    }
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries({ ...parameters, item: items })) {
      for (const entry of [value].flat()) query.append(name, entry);
    }
    return { path: `${path}?${query}` };
  }

  // Rendering. Catalogue data is untrusted: it is inserted only as text or as a URL with an allowed scheme.

  const STYLE_SHEET = new CSSStyleSheet();
  STYLE_SHEET.replaceSync(`
    :host { display: block; }
    :host([hidden]), :host(:not([state="shown"])) { display: none !important; }
    ul {
      display: grid; gap: var(--item2vec-gap, 1rem); margin: 0; padding: 0; list-style: none;
      grid-template-columns: repeat(auto-fill, minmax(min(var(--item2vec-width, 9rem), 100%), 1fr));
    }
    a { display: grid; gap: .25em; color: inherit; text-decoration: none; overflow-wrap: anywhere; }
    a[href]:hover [part="title"] { text-decoration: underline; }
    img { width: 100%; aspect-ratio: 1; object-fit: cover; margin-bottom: .25em; }
    [part="price"] { font-weight: 600; }
  `);

  function createPart(tag, name, properties = {}) {
    const element = Object.assign(document.createElement(tag), properties);
    element.setAttribute("part", name);
    return element;
  }

  function sanitiseUrl(text, schemePattern) {
    if (typeof text !== "string" || !text.trim()) return null;
    try {
      const url = new URL(text, document.baseURI).href;
      return schemePattern.test(url) ? url : null;
    } catch {
      return null;
    }
  }

  function getProductUrl(item, template) {
    const expandedUrl = template?.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(item[name] ?? ""));
    return sanitiseUrl(expandedUrl ?? item.url, /^https?:/);
  }

  function createPriceFormat(list) {
    const currency = list.getAttribute("currency");
    const language = list.closest("[lang]")?.lang.replace("_", "-") || undefined;
    return new Intl.NumberFormat(language, currency ? { style: "currency", currency } : { minimumFractionDigits: 2 });
  }

  function renderCard(item, list, listId) {
    const link = createPart("a", "link");
    const href = getProductUrl(item, list.getAttribute("link"));
    if (href) link.href = href;
    const src = sanitiseUrl(item.image, /^(https?:|data:image\/)/);
    if (src) link.append(createPart("img", "image", { alt: "", loading: "lazy", src })); // The title labels the link.
    link.append(createPart("span", "title", { textContent: item.title ?? item.item_id, dir: "auto" }));
    if (typeof item.price === "number") {
      link.append(createPart("span", "price", { textContent: createPriceFormat(list).format(item.price) }));
    }
    link.addEventListener("click", () => trackEvent("click", item.item_id, listId));
    link.addEventListener(
      "auxclick",
      (event) => event.button === MIDDLE_MOUSE_BUTTON && trackEvent("click", item.item_id, listId),
    );
    const entry = createPart("li", "card");
    entry.append(link);
    return entry;
  }

  class ListElement extends HTMLElement {
    static observedAttributes = [
      "kind",
      "item",
      "heading",
      "link",
      "currency",
      ...SCALAR_ATTRIBUTES,
      ...BOOLEAN_ATTRIBUTES,
      ...Object.keys(ARRAY_SEPARATORS),
    ];

    #requestKey = null; // JSON of the pending or rendered request
    #response = null;
    #abortController = null;

    constructor() {
      super();
      this.attachShadow({ mode: "open" }).adoptedStyleSheets = [STYLE_SHEET];
    }

    connectedCallback() {
      connectedLists.add(this);
      this.update();
    }

    disconnectedCallback() {
      connectedLists.delete(this);
    }

    attributeChangedCallback(name, oldValue, newValue) {
      if (oldValue !== newValue) this.update();
    }

    // Defers by one microtask, so that attributes changed together cause one request.
    async update() {
      await null;
      if (!this.isConnected) return;
      const item = this.getAttribute("item");
      if (item && !this.hasAttribute("no-view")) trackView(item);
      try {
        const request = buildRequest(this);
        if (JSON.stringify(request) !== this.#requestKey) await this.#loadList(request);
        else if (this.#response) this.#renderList();
      } catch (error) {
        if (error.name === "AbortError") return; // Superseded by a newer request.
        this.#abortController?.abort();
        this.#requestKey = this.#response = null;
        this.#setState("failed");
        warnOnce(error.name === "TimeoutError" ? "a list took too long, and is not shown." : error.message);
      }
    }

    async #loadList(request) {
      this.#abortController?.abort();
      const controller = (this.#abortController = new AbortController());
      this.#requestKey = JSON.stringify(request);
      this.#response = null;
      if (!request) return this.#setState("empty");

      const timeoutMs = Number(this.getAttribute("timeout")) || DEFAULT_TIMEOUT_MS;
      const timerId = setTimeout(() => controller.abort(new DOMException("", "TimeoutError")), timeoutMs);
      try {
        const response = await fetchJson(request.path, { ...request, signal: controller.signal });
        controller.signal.throwIfAborted();
        this.#response = response;
      } catch (error) {
        throw controller === this.#abortController
          ? (controller.signal.reason ?? error)
          : new DOMException("", "AbortError");
      } finally {
        clearTimeout(timerId);
      }
      this.#renderList();
    }

    #renderList() {
      const { items, list_id: listId } = this.#response;
      if (!items.length) return this.#setState("empty");
      const heading = this.getAttribute("heading");
      const cards = createPart("ul", "list");
      cards.setAttribute("role", "list"); // Safari drops the implicit role with `list-style: none`.
      cards.setAttribute("aria-label", heading || this.getAttribute("aria-label") || "Recommendations");
      cards.append(...items.map((item) => renderCard(item, this, listId)));
      this.#setState("shown", ...(heading ? [createPart("h2", "heading", { textContent: heading })] : []), cards);
    }

    #setState(state, ...content) {
      this.shadowRoot.replaceChildren(...content);
      this.setAttribute("state", state);
    }
  }

  window.item2vec = {
    track: trackEvent,
    get visitorId() {
      return getVisitorId();
    },
  };
  new MutationObserver(applyConsent).observe(document.documentElement, { attributeFilter: [CONSENT_ATTRIBUTE] });
  document.addEventListener("prerenderingchange", applyConsent);
  applyConsent();
  customElements.define("item2vec-list", ListElement);
})();
