// Authentication state: the API key and the roles that it grants.

import { ApiError, getJson, keyStorage } from "./api.js";

const PRINTABLE_ASCII_PATTERN = /^[\x20-\x7e]+$/; // Browsers reject or re-encode other characters in a header.

let roles = null; // null until the service has validated the key

export const hasKey = () => Boolean(keyStorage.get());
export const hasRole = (role) => Boolean(roles?.includes(role));

export function clearKey() {
  keyStorage.set(null);
  roles = null;
}

// Validate `key` with the service and store it. Throws ApiError if it is invalid or lacks `requiredRole`.
export async function authenticate(key, requiredRole = null) {
  const createKeyError = (reason) => new ApiError(`Wrong key: ${reason}`, 401, "key");
  if (!PRINTABLE_ASCII_PATTERN.test(key))
    throw createKeyError("it has curly quotes or other special characters. Paste the key alone.");
  const response = await getJson("console/key", {}, { key }).catch((error) => {
    throw error.status === 401 ? createKeyError("the service does not know that key.") : error;
  });
  if (requiredRole && !response.roles.includes(requiredRole))
    throw createKeyError(`this page needs the ${requiredRole} key.`);
  keyStorage.set(key);
  roles = response.roles;
}

// Validate a key stored before a page reload, and clear it if the service no longer accepts it.
export async function validateStoredKey() {
  if (!hasKey() || roles) return;
  try {
    await authenticate(keyStorage.get());
  } catch (error) {
    if (error.status === 401) clearKey();
    throw error;
  }
}
