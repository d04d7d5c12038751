// The names that the list lacks, and a way to add them through the kb topic.

import { get, post } from "./api.js";
import { byId, element, empty, hasChanged, name, table, toast, typeLabel } from "./dom.js";

const COLUMNS = [
  ["Name", ({ surface }) => name(surface)],
  ["Type", ({ type }) => typeLabel(type)],
  ["Entry", ({ alias_of, aliases }) => (alias_of ? name(alias_of) : ["New", ...aliases].join(" · ")), "detail"],
  ["Found", ({ mentions }) => mentions.toLocaleString(), "number"],
  ["Mean score", ({ score }) => score?.toFixed(2) ?? "–", "number detail"],
  ["Confirmed", ({ confirmed }) => confirmed.toLocaleString(), "number detail"],
  ["Rejected", ({ rejected }) => rejected.toLocaleString(), "number detail"],
  ["", addButton, "number"],
];

function addButton(row) {
  const label = ["Add", element("span", { class: "detail" }, " to the list")];
  return element("button", { type: "button", onclick: (event) => add(row, event.currentTarget) }, label);
}

async function add({ surface, type, id, aliases }, button) {
  button.disabled = true;
  try {
    await post("v1/kb", { surface, type, ...(id ? { id } : {}), ...(aliases.length ? { aliases } : {}) });
    button.textContent = "Added";
  } catch (error) {
    button.disabled = false;
    toast(`The name was not added: ${error.message}`, true);
  }
}

export async function refresh() {
  const { names } = await get("v1/kb/suggestions");
  // A row must not move away just as its button is clicked.
  if (byId("suggested").querySelector("table:hover, :focus-visible") || !hasChanged("names", names)) return;
  const nothing = "None yet. A name appears once the model has found it twice, or a person has confirmed it.";
  byId("suggested").replaceChildren(names.length ? table(COLUMNS, names) : empty(nothing));
}
