// Tags what is typed, as it is typed.

import { post } from "./api.js";
import { byId, element, empty, hasChanged, name, table, typeLabel } from "./dom.js";
import { drawText, ORIGINS } from "./text.js";

const PAUSE_MS = 250;
const percent = (score) => element("span", { class: "meta" }, `${Math.round(100 * score)}%`);
const candidate = ({ type, score }) => element("span", { class: "candidate" }, typeLabel(type), percent(score));
const COLUMNS = [
  ["Entity", (entity) => name(entity.text)],
  ["Candidates", (entity) => entity.candidates.map(candidate), "prose"],
  ["Found by", (entity) => ORIGINS[entity.origin] ?? entity.origin, "whole detail"],
  ["Id", (entity) => entity.kb_id ?? entity.kb_ids.join(" or "), "ids detail"],
];

function describe(result) {
  const entities = result.entities.length ? table(COLUMNS, result.entities) : empty("No entities were found.");
  return [element("div", { class: "card" }, drawText(element("p", { class: "text", dir: "auto" }), result.text, result.entities)), entities];
}

/** Also without an edit, since the list, the model and the rules change. */
export async function refresh() {
  const text = byId("try-text").value;
  const outcome = text.trim() ? await post("v1/tag", { text }).catch((error) => error) : null;
  // A slow answer must not replace that for a later text.
  if (text !== byId("try-text").value) return;
  const entities = outcome?.entities?.map(({ id, ask, ...shown }) => shown);
  if (!hasChanged("try", [text, entities, outcome?.message])) return;
  byId("try-result").replaceChildren(...(entities ? describe({ text, entities }) : outcome ? [empty(outcome.message)] : []));
}

export const show = () => byId("try-text").focus();

export function start() {
  let timer;
  byId("try-text").addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(refresh, PAUSE_MS);
  });
}
