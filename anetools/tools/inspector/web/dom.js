// Making elements and spelling numbers. Strings only ever become text nodes, so names from a file stay text.

const byId = (id) => document.getElementById(id);

/** `h("td.number", {title: "…"}, children…)`. The attributes may be left out, and so may any false child. */
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, rest);
}

/** The same for SVG. */
function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

function fill(element, classes, rest) {
  element.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of rest.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

function replaceContent(element, ...children) {
  element.replaceChildren();
  fill(element, [], children);
}

const section = (title, ...children) => h("section", h("h3", title), children);

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const greatest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

const grouped = new Intl.NumberFormat("en").format;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const dotted = (texts) => texts.filter(Boolean).join(" · ");
const percent = (share) => `${100 * share}%`;
const hex = (number) => `0x${number.toString(16)}`;

function short(value, digits = 4) {
  if (value !== 0 && Math.abs(value) < 1e-3) return value.toExponential(Math.min(digits - 1, 2));
  return String(Number(Math.abs(value) < 10 ** digits ? value.toPrecision(digits) : value.toFixed()));
}

function duration(microseconds) {
  return microseconds < 1000 ? `${microseconds.toFixed(microseconds < 0.1 ? 2 : 1)} µs` : `${(microseconds / 1000).toFixed(2)} ms`;
}

function bytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 1024 ** 2 ? `${short(size / 1024, 3)} KiB` : `${short(size / 1024 ** 2, 3)} MiB`;
}
