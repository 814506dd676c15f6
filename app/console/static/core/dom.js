// DOM construction. Strings are always inserted as text nodes and never parsed as HTML.

const DEFAULT_DEBOUNCE_MS = 150;
const SVG_TAGS = new Set(["svg", "path", "polyline"]);

// Flatten nested arrays of children and drop falsy values other than 0.
export const flattenChildren = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

// Create an element (hyperscript). `tag` may include classes, as in "p.quiet", and `on*` attributes add event
// listeners. `style` is an object because the Content Security Policy forbids the style attribute.
export function h(tag, { style = {}, ...attributes } = {}, ...children) {
  const [tagName, ...classes] = tag.split(".");
  const element = SVG_TAGS.has(tagName)
    ? document.createElementNS("http://www.w3.org/2000/svg", tagName)
    : document.createElement(tagName);
  if (classes.length) element.classList.add(...classes);
  for (const [property, value] of Object.entries(style)) element.style.setProperty(property, value);
  for (const [attribute, value] of Object.entries(attributes)) {
    if (attribute.startsWith("on")) element.addEventListener(attribute.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(attribute, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

// Insert `separator` between the non-empty `children`.
export const intersperse = (children, separator) =>
  flattenChildren(children).map((child, index) => [index > 0 && separator, child]);

// Return a function that calls `callback` once `delayMs` has elapsed since its last call.
export function debounce(callback, delayMs = DEFAULT_DEBOUNCE_MS) {
  let timerId;
  return () => {
    clearTimeout(timerId);
    timerId = setTimeout(callback, delayMs);
  };
}
