// Acceptance and the gate's figures, model by model.

import { get } from "./api.js";
import { byId, element, empty, hasChanged, moment, table, versionLabel } from "./dom.js";
import { plot } from "./plot.js";

const PLOTTED_VERSIONS = 120;
const LISTED_VERSIONS = 15;
const Z = 1.96;

const point = (value, note) => (value == null ? null : { value, note });
const figure = (value) => value?.toFixed(1) ?? "–";
const COLUMNS = [
  ["Version", ({ version, served }) => [version, served ? element("span", { class: "served" }, "served") : null], "whole"],
  ["Published", ({ created }) => moment(created), "whole detail"],
  ["Texts", ({ texts }) => texts.toLocaleString(), "number detail"],
  ["Answers", ({ answers }) => answers.toLocaleString(), "number"],
  ["F1", ({ gate }) => figure(gate?.f1), "number"],
  ["Expected acceptance", ({ gate }) => figure(gate?.acceptance?.doubly_robust.value), "number detail"],
  ["The gate's reason", ({ gate }) => gate?.reason ?? "imported", "prose detail"],
];

/** With Wilson's interval, which stays within bounds for a few answers. */
function share({ answers, accepted }) {
  const middle = (accepted + Z ** 2 / 2) / (answers + Z ** 2);
  const margin = (Z * Math.sqrt((accepted * (answers - accepted)) / answers + Z ** 2 / 4)) / (answers + Z ** 2);
  const [value, low, high] = [accepted / answers, middle - margin, middle + margin].map((one) => 100 * Math.max(0, one));
  return { value, low, high, note: `${accepted} of ${answers}` };
}

function acceptancePlot(rows, width) {
  if (rows.length === 0) return [empty("No answers have reached the archive yet.")];
  const labels = rows.map((row) => versionLabel(row.model_version));
  return plot("Acceptance by model", width, labels, [{ name: "Accepted", points: rows.map(share) }]);
}

function historyPlot(models, width) {
  const gates = models.map(({ gate }) => gate ?? {});
  if (gates.every((gate) => gate.f1 == null)) return [empty("The gate has not scored a model yet.")];
  const kinds = [...new Set(gates.flatMap((gate) => (gate.f1 == null ? [] : [gate.evidence])))].join(" or ");
  return plot("The gate's figures by model", width, models.map(({ version }) => versionLabel(version)), [
    { name: `F1, by ${kinds}`, points: gates.map((gate) => point(gate.f1, gate.evidence)) },
    { name: "Recall of names it has not met", points: gates.map((gate) => point(gate.unseen_recall)) },
  ]);
}

export async function refresh() {
  const { models, acceptance } = await get("v1/models");
  // At its true size, so that the labels stay legible on a phone.
  const width = byId("history-plot").clientWidth;
  if (!width || !hasChanged("learning", [models, acceptance, width])) return;
  byId("acceptance-plot").replaceChildren(...acceptancePlot(acceptance.slice(-PLOTTED_VERSIONS), width));
  byId("history-plot").replaceChildren(...historyPlot(models.slice(-PLOTTED_VERSIONS), width));
  byId("versions").replaceChildren(models.length ? table(COLUMNS, models.slice(-LISTED_VERSIONS).reverse()) : "");
}
