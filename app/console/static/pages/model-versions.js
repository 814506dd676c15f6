// The table of stored model versions, with controls to roll back and to release a hold.

import { createCheckbox } from "../components/form.js";
import { renderBadge, renderNote, renderTable } from "../components/layout.js";
import { createButton } from "../core/action.js";
import { LONG_TIMEOUT_SECONDS, getJson, sendMutation } from "../core/api.js";
import { hasRole } from "../core/auth.js";
import { h } from "../core/dom.js";
import { formatCount, formatDateTime, formatPercent } from "../core/format.js";

// The store's `currentVersion` differs from `liveVersion` while it is loading, or if it failed to load.
function renderStatusBadges(
  { version, status },
  { model_version: liveVersion, current: currentVersion, held: isHeld, faults: errors },
) {
  if (version === liveVersion) return [renderBadge("live", "good"), " ", isHeld && renderBadge("held", "warning")];
  if (version === currentVersion)
    return errors.length ? renderBadge("cannot be served", "bad") : renderBadge("loading");
  return renderBadge(status, { damaged: "bad", waiting: "warning" }[status]);
}

export function renderVersionsTable(versions, status, refresh) {
  const holdCheckbox = h("input", { type: "checkbox", name: "hold" });
  async function switchVersion(confirmationText, path, body) {
    if (!confirm(confirmationText)) return null;
    const { model_version: liveVersion } = await sendMutation("POST", path, body, LONG_TIMEOUT_SECONDS);
    await refresh();
    return `${liveVersion} is live.`;
  }
  async function releaseHold() {
    // A version may have been published since rendering.
    const { waiting: waitingVersion } = await getJson("model/status");
    const effect = waitingVersion
      ? `${waitingVersion} then goes live in the shop at once.`
      : "The next training then goes live.";
    return switchVersion(`Release the hold? ${effect}`, "admin/release");
  }
  const createActivateButton = ({ version, status: versionStatus }) => {
    if (!hasRole("admin") || versionStatus === "damaged" || [status.model_version, status.current].includes(version))
      return null;
    const activateVersion = () =>
      switchVersion(`Serve ${version} in the shop now?`, "admin/rollback", { version, hold: holdCheckbox.checked });
    return createButton(versionStatus === "earlier" ? "Roll back" : "Make live", activateVersion, {
      "data-focus": version,
    });
  };
  const renderRow = (versionInfo) => [
    [versionInfo.version, h("small.line", {}, versionInfo.created && formatDateTime(versionInfo.created))],
    renderStatusBadges(versionInfo, status),
    versionInfo.data && formatCount(versionInfo.data.orders),
    versionInfo.data && formatCount(versionInfo.data.items),
    versionInfo.quality && formatPercent(versionInfo.quality.hit_rate.value),
    createActivateButton(versionInfo),
  ];

  function renderHoldControl() {
    if (!hasRole("admin")) return renderNote("Rolling back needs the admin key.");
    if (!status.held)
      return versions.length > 1 && createCheckbox("After a rollback, make later versions wait", holdCheckbox);
    return h("div", {}, createButton("Release the hold", releaseHold));
  }
  return [
    renderTable(["Version", "Status", "Orders", "Items", "Hit rate", ""], versions.map(renderRow)),
    renderHoldControl(),
  ];
}
