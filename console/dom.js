// Builds the page. Strings only ever become text nodes, so no text can turn into markup.

const HUES = [255, 150, 45, 330, 200, 95, 295, 15, 175, 70];
const TOAST_MS = 4000;
const hues = new Map();
const lastDrawn = { string: new Map(), object: new WeakMap() };
let toastTimer;

export const byId = (id) => document.getElementById(id);

export function fill(node, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child != null) node.append(child);
  return node;
}

export const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, ...children);

export function hueOf(type) {
  if (!hues.has(type)) hues.set(type, HUES[hues.size % HUES.length]);
  return hues.get(type);
}

export const typeLabel = (type) => element("span", { class: "type", "--hue": hueOf(type) }, type);

/** Isolated, so that a name written from right to left does not reorder the words around it. */
export const name = (text) => element("bdi", {}, text);

/** With the day, unless it is today. */
export function moment(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return new Date(time).toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

/** A trained model's version starts with its number. */
export const versionLabel = (version) => (/^\d+-/.test(version) ? `v${parseInt(version, 10)}` : version ?? "list");

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const meta = (...parts) => element("span", { class: "meta" }, parts);

export const button = (label, onclick, attributes = {}) => element("button", { type: "button", onclick, ...attributes }, label);

/** A message, or nodes. */
export const empty = (message) => element("p", { class: "empty" }, message);

export const keyButton = (key, label, attributes) =>
  element("button", { type: "button", ...attributes }, key && element("kbd", { "aria-hidden": true }, key), label);

/** A column is its heading, a function from a row to its content, and maybe a class. */
export function table(columns, rows) {
  const cells = (tag, content) => columns.map((column) => element(tag, { class: column[2] }, content(column)));
  const body = rows.map((row) => element("tr", {}, cells("td", ([, content]) => content(row))));
  const head = element("thead", {}, element("tr", {}, cells("th", ([heading]) => heading)));
  return element("div", { class: "card", tabindex: 0 }, element("table", {}, head, element("tbody", {}, body)));
}

/** Drawing the same again would only take away the focus and any tooltip. `part` is a name or an object. */
export function hasChanged(part, data) {
  const [before, now] = [lastDrawn[typeof part].get(part), JSON.stringify(data)];
  lastDrawn[typeof part].set(part, now);
  return before !== now;
}

/** Each option is a value and its label. The choice stays if it is still on offer. */
export function setOptions(select, options, preferred) {
  if (!hasChanged(select, [options, preferred])) return;
  const chosen = select.dataset.isChosen && options.some(([value]) => value === select.value) ? select.value : preferred;
  select.onchange = () => (select.dataset.isChosen = true);
  select.replaceChildren(...options.map(([value, label]) => element("option", { value }, label)));
  select.value = chosen;
}

/** The message is a string, or a list of strings and nodes. */
export function toast(message, isError = false) {
  Object.assign(byId("toast"), { className: isError ? "error" : "", hidden: false }).replaceChildren(...[message].flat());
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), isError ? 3 * TOAST_MS : TOAST_MS);
}

/** Whether a key press is a command, and not typing or one of the browser's own. */
export function isCommand({ repeat, ctrlKey, metaKey, altKey, target }) {
  return !(repeat || ctrlKey || metaKey || altKey || target.matches("input, textarea, select"));
}
