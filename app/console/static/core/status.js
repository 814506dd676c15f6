// Polls the service status while the tab is visible and the key has the monitor role.

import { getJson } from "./api.js";
import { hasRole } from "./auth.js";

const POLL_INTERVAL_SECONDS = 2;
const listeners = new Map(); // owner element -> listener
let pendingRequestCount = 0;
let latestRequestId = 0;

// Call `listener(status, error)` after each poll until `element` is removed from the document. `status` is null if the
// request failed or the key lacks the monitor role.
export const subscribeToStatus = (element, listener) => listeners.set(element, listener);

export async function refreshStatus() {
  const requestId = ++latestRequestId;
  let status = null;
  let requestError = null;
  pendingRequestCount++;
  try {
    if (hasRole("monitor")) status = await getJson("model/status");
  } catch (error) {
    requestError = error;
  }
  pendingRequestCount--;
  if (requestId !== latestRequestId) return;
  for (const [element, listener] of listeners) {
    if (element.isConnected) listener(status, requestError);
    else listeners.delete(element);
  }
}

setInterval(() => {
  if (!document.hidden && !pendingRequestCount) refreshStatus();
}, 1000 * POLL_INTERVAL_SECONDS);
