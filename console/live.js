// The latest texts with their entities, and what the pipeline is doing.

import { byId, element, hueOf, typeLabel } from "./dom.js";
import { reviewNow } from "./review.js";
import { markedText, placeOf } from "./text.js";

const SHOWN_TEXTS = 40;
const SHOWN_TYPES = 8;
let shown = [];
let waiting = [];
let isPaused = false;

export function add(results) {
  // A process that has restarted sends the latest again.
  const known = new Set([...shown, ...waiting].map(({ id }) => id));
  waiting = [...waiting, ...results.filter(({ id }) => !known.has(id))].slice(-SHOWN_TEXTS);
  // Texts hold still under the pointer, or no word could be selected on a busy stream.
  const isPointedAt = matchMedia("(hover: hover)").matches && byId("feed").matches(":hover");
  const isHeld = isPaused || isPointedAt || byId("chooser").open;
  showHeld(isHeld ? waiting.length : 0);
  if (isHeld || waiting.length === 0) return;

  shown = [...shown, ...waiting].slice(-SHOWN_TEXTS);
  for (const result of waiting.splice(0)) {
    const text = markedText(result, { onClick: (entity) => reviewNow(result, entity) });
    byId("feed").prepend(element("li", {}, text, element("p", { class: "meta" }, placeOf(result))));
  }
  [...byId("feed").children].slice(SHOWN_TEXTS).forEach((old) => old.remove());
  byId("feed-empty").hidden = true;
  showTypes();
}

export function clear() {
  [shown, waiting] = [[], []];
  byId("feed").replaceChildren();
  showTypes();
}

function showHeld(count) {
  const texts = count === 1 ? "1 new text" : `${count}${count === SHOWN_TEXTS ? "+" : ""} new texts`;
  Object.assign(byId("held"), { textContent: isPaused ? texts : `${texts}, held while you point`, hidden: count === 0 });
}

function showTypes() {
  const counts = new Map();
  for (const { type } of shown.flatMap((result) => result.entities)) counts.set(type, (counts.get(type) ?? 0) + 1);
  const sorted = [...counts].sort((a, b) => b[1] - a[1]).slice(0, SHOWN_TYPES);
  const row = ([type, count]) => {
    const bar = element("span", { class: "bar", "--share": `${(100 * count) / sorted[0][1]}%` });
    return element("li", { "--hue": hueOf(type) }, typeLabel(type), bar, element("span", {}, count));
  };
  byId("type-counts").replaceChildren(...sorted.map(row));
}

export function showStatus(status) {
  const facts = {
    Input: status.input,
    Roles: status.roles.join(", "),
    Model: status.model_version ?? (status.roles.includes("tagger") ? "none yet" : "in the taggers"),
    List: `${status.kb_names.toLocaleString()} names`,
  };
  const pair = ([term, value]) => [element("dt", {}, term), element("dd", {}, value)];
  byId("facts").replaceChildren(...Object.entries(facts).flatMap(pair));
}

export function start() {
  byId("pause").addEventListener("click", (event) => {
    isPaused = !isPaused;
    event.target.textContent = isPaused ? "Resume" : "Pause";
    add([]);
  });
  byId("feed").addEventListener("mouseleave", () => setTimeout(add, 0, []));
}
