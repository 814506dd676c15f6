// HTTP client for the service. The API key is kept in sessionStorage, so it is scoped to one tab.

const DEFAULT_TIMEOUT_SECONDS = 10;
export const LONG_TIMEOUT_SECONDS = 60; // For requests that may have to load a model version.
export const MAX_QUERY_CHARACTERS = 512;
const MAX_IDS_PER_REQUEST = 500;

export const keyStorage = {
  get: () => sessionStorage.getItem("key"),
  set: (key) => (key ? sessionStorage.setItem("key", key) : sessionStorage.removeItem("key")),
};

// A failed request. `status` is the HTTP status, or 0 without a response. `field` names the invalid parameter, if any.
export class ApiError extends Error {
  constructor(message, status = 0, field = null) {
    super(message);
    Object.assign(this, { status, field });
  }
}

async function parseErrorResponse(response) {
  const fallback = { detail: `The service answered with error ${response.status}.` };
  const { detail, field } = await response.json().catch(() => fallback);
  if (response.status === 401 && field === "Authorization") {
    return new ApiError("The service does not accept this key here. Lock the console, and enter another.", 401);
  }
  return new ApiError(detail ?? fallback.detail, response.status, field);
}

// Send a request and return its JSON body, or null for a 204. Throws ApiError on any failure. `errorSuffix` is appended
// to the message of a timeout or network error.
async function sendRequest(method, path, body, { key = keyStorage.get(), timeoutSeconds, errorSuffix = "" }) {
  const headers = {};
  if (key) headers.authorization = `Bearer ${key}`;
  if (body) headers["content-type"] = "application/json";
  const signal = AbortSignal.timeout(1000 * timeoutSeconds);
  try {
    const response = await fetch(path, { method, headers, body: JSON.stringify(body), cache: "no-cache", signal });
    if (!response.ok) throw await parseErrorResponse(response);
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    if (error instanceof ApiError) throw error;
    const cause = signal.aborted ? `did not answer within ${timeoutSeconds} seconds` : "cannot be reached";
    throw new ApiError(`The service ${cause}.${errorSuffix}`);
  }
}

export function getJson(path, parameters = {}, options = {}) {
  const query = String(new URLSearchParams(parameters));
  return sendRequest("GET", query ? `${path}?${query}` : path, undefined, {
    timeoutSeconds: DEFAULT_TIMEOUT_SECONDS,
    ...options,
  });
}

// Send a read-only POST request.
export const postQuery = (path, body) => sendRequest("POST", path, body, { timeoutSeconds: DEFAULT_TIMEOUT_SECONDS });

// Send a request that modifies server state.
export function sendMutation(method, path, body, timeoutSeconds = DEFAULT_TIMEOUT_SECONDS) {
  return sendRequest(method, path, body, {
    timeoutSeconds,
    errorSuffix: " The change may have been made: reload the page to see.",
  });
}

// Fetch a recommendation list with explanations. The request is excluded from the traffic metrics.
export const previewList = (kind, parameters) => postQuery(`console/lists/${kind}`, { ...parameters, explain: true });

// Return a Map from item id to product. Unknown ids are omitted, and a variant's id maps to its parent product.
export async function fetchProductsById(ids) {
  const uniqueIds = [...new Set(ids)];
  const products = new Map();
  for (let start = 0; start < uniqueIds.length; start += MAX_IDS_PER_REQUEST) {
    const { items } = await postQuery("console/items", { items: uniqueIds.slice(start, start + MAX_IDS_PER_REQUEST) });
    for (const [id, item] of Object.entries(items)) products.set(id, item);
  }
  return products;
}
