// Questions that interrupt. Each resolves to its answer, or to undefined if it is cancelled.

import { get } from "./api.js";
import { button, element, hueOf, isCommand, keyButton, meta, name, typeLabel } from "./dom.js";

const SEARCH_PAUSE_MS = 150;
const SHOWN_ENTRIES = 8;

/** `content` is given the function that ends it, and the button that cancels it. */
function open(title, content) {
  if (document.querySelector("dialog")) return Promise.resolve();
  return new Promise((resolve) => {
    const dialog = element("dialog", { "aria-labelledby": "dialog-title" }, element("h2", { id: "dialog-title" }, title));
    const finish = (value) => {
      dialog.close();
      dialog.remove();
      resolve(value);
    };
    dialog.addEventListener("cancel", () => finish());
    dialog.addEventListener("keydown", (event) => {
      // Or the page would act on the key that has closed this.
      event.stopPropagation();
      if (isCommand(event) && /^[1-9]$/.test(event.key)) dialog.querySelector(".choices")?.children[event.key - 1]?.click();
    });
    dialog.append(...content(finish, keyButton("Esc", "Cancel", { onclick: () => finish() })).filter(Boolean));
    document.body.append(dialog);
    dialog.showModal();
  });
}

function form(input, label, submit, cancel) {
  const onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) submit(input.value.trim());
  };
  return element("form", { class: "inline", onsubmit }, input, element("button", { class: "primary" }, label), cancel);
}

const field = (label, attributes) =>
  element("input", { "aria-label": label, placeholder: label, autocomplete: "off", required: "", ...attributes });

export const askForText = (title, label, hint, value) =>
  open(title, (finish, cancel) => [element("p", {}, hint), form(field(label, { value, maxlength: 100 }), "OK", finish, cancel)]);

export const confirm = (title, body, label) =>
  open(title, (finish, cancel) => {
    const yes = keyButton("Enter", label, { class: "primary", autofocus: "", onclick: () => finish(true) });
    return [element("div", { class: "body", tabindex: 0 }, body), element("div", { class: "inline" }, yes, cancel)];
  });

/** The first nine have a key each. */
export const typeButtons = (types, choose) =>
  types.map((type, at) => keyButton(at < 9 ? `${at + 1}` : null, name(type), { "--hue": hueOf(type), onclick: () => choose(type) }));

export function chooseType(title, types) {
  const usual = (typed) => {
    const alike = types.filter((type) => type.toLowerCase() === typed.toLowerCase());
    return alike.length === 1 ? alike[0] : typed;
  };
  return open(title, (finish, cancel) => [
    element("div", { class: "choices" }, typeButtons(types.slice(0, 9), finish)),
    form(field("Another type", { list: "all-types" }), "OK", (typed) => finish(usual(typed)), cancel),
    element("datalist", { id: "all-types" }, types.map((value) => element("option", { value }))),
  ]);
}

/** Resolves to an entry's `type`, `id` and `name`. With `lackingType`, one may say that the list lacks it. */
export function chooseEntry(title, query, lackingType) {
  return open(title, (finish, cancel) => {
    const [input, list] = [field("Name or id", { value: query, type: "search" }), element("div", { class: "entries" })];
    const row = (entry) => {
      const weight = entry.weight ? ` · ${entry.weight.toLocaleString()}` : "";
      return button([name(entry.name ?? entry.id), typeLabel(entry.type), meta(name(entry.id), weight)], () => finish(entry));
    };
    const search = async () => {
      const typed = input.value;
      const found = await get(`v1/kb/entries?name=${encodeURIComponent(typed)}`).catch((error) => ({ entries: [], error }));
      if (typed !== input.value) return [];
      const nothing = meta(found.error?.message ?? "No entry with an id has such a name.");
      list.replaceChildren(...(found.entries.length ? found.entries.slice(0, SHOWN_ENTRIES).map(row) : [nothing]));
      return found.entries;
    };
    let timer;
    input.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(search, SEARCH_PAUSE_MS);
    });
    search();
    const goToTheFirst = () => (clearTimeout(timer), search().then(() => list.querySelector("button")?.focus()));
    const lacks = lackingType && button("The list lacks it", () => finish({ type: lackingType, id: "" }));
    return [form(input, "Search", goToTheFirst), list, element("div", { class: "inline" }, lacks || null, cancel)];
  });
}
