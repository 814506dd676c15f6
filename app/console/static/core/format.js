// Display formatting for numbers, times and names.

const buildFractionOptions = (digitCount) => ({ minimumFractionDigits: digitCount, maximumFractionDigits: digitCount });
const TIME_UNIT_SECONDS = [
  ["year", 365.25 * 86400],
  ["month", 30.44 * 86400],
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];
const LIST_DISPLAY_NAMES = { recommend: "Cart and customer", popular: "Best sellers", rank: "Your own order" };

export const formatCount = (number) => Math.round(number).toLocaleString("en");
export const formatMoney = (amount) => amount.toLocaleString("en", buildFractionOptions(2));
export const formatPercent = (fraction) => `${(100 * fraction).toLocaleString("en", buildFractionOptions(1))}%`;
export const formatRatio = (numerator, denominator) => (denominator ? formatPercent(numerator / denominator) : "–");
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const getItemTitle = (item) => String(item.title ?? item.item_id);
export const formatListName = (kind) => LIST_DISPLAY_NAMES[kind] ?? capitalise(kind.replaceAll("-", " "));

// `time` is an ISO 8601 string or a Unix timestamp in seconds.
const toDate = (time) => new Date(typeof time === "number" ? 1000 * time : time);

export const formatDateTime = (time) =>
  toDate(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
export const formatUtcDate = (time) =>
  toDate(time).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });

export function formatTimeAgo(time) {
  const elapsedSeconds = (Date.now() - toDate(time)) / 1000;
  const [unit, unitSeconds] = TIME_UNIT_SECONDS.find((timeUnit) => elapsedSeconds >= timeUnit[1]) ?? [];
  return unit ? `${formatQuantity(Math.floor(elapsedSeconds / unitSeconds), unit)} ago` : "just now";
}
