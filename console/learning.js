// Acceptance and the gate's figures, model by model.

import { get } from "./api.js";
import { byId, element, empty, hasChanged, moment, table, versionLabel } from "./dom.js";
import { plot } from "./plot.js";

const PLOTTED_VERSIONS = 120;
const LISTED_VERSIONS = 15;
const Z = 1.96;

const point = (value) => (value == null ? null : { value });
const figure = (value) => value?.toFixed(1) ?? "–";
// Only a gold file gives an F1. A fit is to the list's or a teacher's labels, so no two of these can be compared.
const SCORES = [
  { evidence: "gold", field: "f1", name: "F1 on the gold file" },
  { evidence: "estimate", field: "fit", name: "List fit" },
  { evidence: "teacher", field: "fit", name: "Teacher fit" },
];
const score = (gate, { evidence, field }) => (gate?.evidence === evidence ? gate[field] : null);
const scoresOf = (models) => SCORES.filter((kind) => models.some(({ gate }) => score(gate, kind) != null));

const columns = (models) => [
  ["Version", ({ version, served }) => [version, served ? element("span", { class: "served" }, "served") : null], "whole"],
  ["Published", ({ created }) => moment(created), "whole detail"],
  ["Texts", ({ texts }) => texts.toLocaleString(), "number detail"],
  ["Answers", ({ answers }) => answers.toLocaleString(), "number"],
  ...scoresOf(models).map((kind) => [kind.name, ({ gate }) => figure(score(gate, kind)), "number"]),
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
  if (scoresOf(models).length === 0) return [empty("The gate has not scored a model yet.")];
  return plot("The gate's figures by model", width, models.map(({ version }) => versionLabel(version)), [
    ...SCORES.map((kind) => ({ name: kind.name, points: models.map(({ gate }) => point(score(gate, kind))) })),
    { name: "Recall of names it has not met", points: models.map(({ gate }) => point(gate?.unseen_recall)) },
  ]);
}

export async function refresh() {
  const { models, acceptance } = await get("v1/models");
  // At its true size, so that the labels stay legible on a phone.
  const width = byId("history-plot").clientWidth;
  if (!width || !hasChanged("learning", [models, acceptance, width])) return;
  byId("acceptance-plot").replaceChildren(...acceptancePlot(acceptance.slice(-PLOTTED_VERSIONS), width));
  byId("history-plot").replaceChildren(...historyPlot(models.slice(-PLOTTED_VERSIONS), width));
  const listed = models.slice(-LISTED_VERSIONS).reverse();
  byId("versions").replaceChildren(listed.length ? table(columns(listed), listed) : "");
}
