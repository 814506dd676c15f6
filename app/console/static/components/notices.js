// Service warnings and errors, shown at the top of every page. Each notice is a `[tone, title, text]` tuple.

import { flattenChildren, h } from "../core/dom.js";
import { formatTimeAgo, formatUtcDate } from "../core/format.js";
import { subscribeToStatus } from "../core/status.js";
import { renderNotice } from "./layout.js";

const MAX_ORDER_AGE_SECONDS = 7 * 86400;
const FAILED_OUTCOME_LABELS = { refused: "was refused", failed: "failed" };

function getTrainingNotice({ last_training: lastTraining }) {
  const outcome = FAILED_OUTCOME_LABELS[lastTraining?.outcome];
  if (!outcome) return null;
  const timeAgo = lastTraining.finished ? ` ${formatTimeAgo(lastTraining.finished)}` : "";
  return ["bad", `The last training ${outcome}${timeAgo}.`, lastTraining.reason ?? "The job’s log has the cause."];
}

function getStaleOrdersNotice({ newest_event: newestEventTime }) {
  if (!newestEventTime || Date.now() / 1000 - newestEventTime < MAX_ORDER_AGE_SECONDS) return null;
  const title = `The model’s newest order is from ${formatUtcDate(newestEventTime)}, ${formatTimeAgo(newestEventTime)}.`;
  return ["warning", title, "Check that the export is fresh, and that training runs."];
}

function getHoldNotice({ held: isHeld, waiting: waitingVersion }) {
  const effect = waitingVersion
    ? `${waitingVersion} is waiting to go live.`
    : "New versions will wait until it is released.";
  return isHeld && ["warning", "A hold is on.", effect];
}

function collectNotices(status) {
  const errorNotices = status.faults.map((message) => ["bad", "The service reports a fault.", message]);
  return [...errorNotices, getTrainingNotice(status), getHoldNotice(status), getStaleOrdersNotice(status)].filter(
    Boolean,
  );
}

export function mountNotices(element) {
  let renderedJson = "[]";
  subscribeToStatus(element, (status, error) => {
    const notices = error
      ? [["bad", "The service’s status is not known.", error.message]]
      : status
        ? collectNotices(status)
        : [];
    if (JSON.stringify(notices) === renderedJson) return; // Screen readers announce every re-render.
    renderedJson = JSON.stringify(notices);
    element.replaceChildren(
      ...flattenChildren(notices.map(([tone, title, text]) => renderNotice(tone, h("b", {}, title), " ", text))),
    );
  });
}
