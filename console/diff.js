// What changes between two versions, or with a rule.

import { get } from "./api.js";
import { byId, element, empty, meta, name, plural, setOptions, typeLabel, versionLabel } from "./dom.js";

const KINDS = ["gained", "lost", "retyped", "relinked"];

export const versionOptions = (models) => [
  ["list", "the list alone"],
  ...models.filter(({ kept }) => kept).map(({ version, served }) => [version, versionLabel(version) + (served ? " (served)" : "")]),
];

function difference({ kind, from, to }) {
  if (kind === "relinked") return meta(name(from ?? "no id"), " → ", name(to ?? "no id"));
  return element("span", {}, from ? typeLabel(from) : meta("not found"), " → ", to ? typeLabel(to) : meta("no entity"));
}

export function changeList(changes) {
  const item = (change) => {
    const example = ({ before, after }) => element("p", { class: "meta", dir: "auto" }, before, element("b", {}, change.name), after);
    const heading = element("p", { class: "inline" }, element("b", {}, name(change.name)), difference(change), meta(`× ${change.mentions}`));
    return element("li", {}, heading, change.examples.map(example));
  };
  return element("ul", { class: "changes" }, changes.map(item));
}

function describe(diff) {
  if (diff.changes.length === 0) return [empty(`Nothing changes in the last ${plural(diff.texts, "text")}.`)];
  const section = (kind) => {
    const heading = element("h3", {}, `${plural(diff[kind], "mention")} ${kind}`);
    return element("div", { class: "card" }, heading, changeList(diff.changes.filter((change) => change.kind === kind)));
  };
  const rest = diff.further_changes ? ` ${plural(diff.further_changes, "rarer change")} are not shown.` : "";
  return [
    element("p", { class: "summary" }, `${diff.changed_texts} of the last ${plural(diff.texts, "text")} change.${rest}`),
    element("div", { class: "plots" }, KINDS.filter((kind) => diff[kind]).map(section)),
  ];
}

export function setVersions(models) {
  const [{ from, to }, options] = [byId("diff-versions").elements, versionOptions(models)];
  const [served, newest] = [models.find(({ served }) => served)?.version, options.at(-1)[0]];
  byId("compare").hidden = options.length < 2;
  // Behind a pin, the newest is what would come next.
  setOptions(from, options, served && served !== newest ? served : options.at(-2)?.[0]);
  setOptions(to, options, newest);
}

export const clear = () => byId("diff").replaceChildren();

export function start() {
  byId("diff-versions").addEventListener("submit", async (event) => {
    event.preventDefault();
    const waiting = empty("Tagging the latest texts with both…");
    byId("diff").replaceChildren(waiting);
    const parts = await get(`v1/models/diff?${new URLSearchParams(new FormData(event.target))}`).then(describe, (error) => [empty(error.message)]);
    if (waiting.isConnected) byId("diff").replaceChildren(...parts);
  });
}
