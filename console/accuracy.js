// Precision and recall on the audited texts, with their intervals.

import { get } from "./api.js";
import { versionOptions } from "./diff.js";
import { byId, element, empty, hasChanged, meta, plural, setOptions, table, typeLabel, versionLabel } from "./dom.js";

let isLoading = false;

const label = (version) => (version === "list" ? "the list alone" : versionLabel(version));

function estimate(one) {
  if (!one) return meta("–");
  const { value, low, high } = one;
  const bar = element("span", { class: "range", "--low": `${low}%`, "--high": `${high}%`, "--value": `${value}%` });
  return element("span", { class: "estimate" }, element("b", {}, value.toFixed(0)), meta(`${low.toFixed(0)}–${high.toFixed(0)}`), bar);
}

const COLUMNS = [
  ["Type", ([type]) => (type == null ? element("b", {}, "All") : typeLabel(type))],
  ["Precision", ([, scores]) => estimate(scores.precision)],
  ["Recall", ([, scores]) => estimate(scores.recall)],
  ["True names", ([, scores]) => scores.gold.toLocaleString(), "number detail"],
  ["More texts for ±5", ([, scores]) => (scores.more_texts ? scores.more_texts.toLocaleString() : "none"), "number"],
];

function verdict({ from, to, f1_gain: { value, low, high }, more_texts: more }) {
  const settled = low > 0 ? "It is better." : high < 0 ? "It is worse." : "They are level.";
  const signed = (points) => `${points < 0 ? "−" : "+"}${Math.abs(points).toFixed(1)}`;
  const figures = `Against ${label(from)}, ${label(to)} scores ${signed(value)} F1 (${signed(low)} to ${signed(high)}). `;
  return element("p", { class: "card" }, figures, element("b", {}, more ? `About ${plural(more, "more text")} would show whether either is better.` : settled));
}

export async function refresh() {
  if (isLoading) return;
  isLoading = true;
  try {
    const { models } = await get("v1/models");
    const { from, to } = byId("audit-versions").elements;
    setOptions(from, versionOptions(models), "list");
    setOptions(to, versionOptions(models), models.find(({ served }) => served)?.version ?? "list");
    byId("audit-versions").hidden = models.length === 0;
    show(await get(models.length ? `v1/audit?versions=${[...new Set([from.value, to.value])]}` : "v1/audit"));
  } catch (error) {
    if (error.status && hasChanged("accuracy", error.message)) byId("accuracy").replaceChildren(empty(error.message));
  } finally {
    isLoading = false;
  }
}

function show(report) {
  if (!hasChanged("accuracy", report)) return;
  byId("audit-size").textContent = report.texts ? `From ${plural(report.texts, "audited text")}, in percent, with 95% intervals.` : "";
  if (report.texts === 0) return byId("accuracy").replaceChildren(empty("Check a few texts, and their figures appear here."));
  const scores = (one) => [element("h3", {}, label(one.version)), table(COLUMNS, [[null, one], ...Object.entries(one.types)])];
  byId("accuracy").replaceChildren(...report.comparisons.map(verdict), ...report.versions.toReversed().flatMap(scores));
}

export const start = () => byId("audit-versions").addEventListener("change", refresh);
