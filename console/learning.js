// Acceptance and the gate's figures, model by model, and which of them is served.

import { get, post } from "./api.js";
import { confirm } from "./dialogs.js";
import * as diff from "./diff.js";
import { button, byId, element, empty, hasChanged, moment, table, toast, versionLabel } from "./dom.js";
import { plot } from "./plot.js";

const PLOTTED_VERSIONS = 120;
const LISTED_VERSIONS = 15;
const Z = 1.96;

const point = (value) => (value == null ? null : { value });
const figure = (value) => value?.toFixed(1) ?? "–";
// Only a gold file or audits give an F1. A fit is to the list's or a teacher's labels, so no two of these can be compared.
const SCORES = [
  { evidence: "gold", field: "f1", name: "F1 on gold texts" },
  { evidence: "estimate", field: "fit", name: "List fit" },
  { evidence: "teacher", field: "fit", name: "Teacher fit" },
];
const score = (gate, { evidence, field }) => (gate?.evidence === evidence ? gate[field] : null);
const scoresOf = (models) => SCORES.filter((kind) => models.some(({ gate }) => score(gate, kind) != null));

const columns = (models) => [
  ["Version", ({ version, served, pinned }) => [element("span", { title: version }, versionLabel(version)), served ? element("span", { class: "served" }, pinned ? "pinned" : "served") : null], "whole"],
  ["Published", ({ created }) => moment(created), "whole detail"],
  ["Texts", ({ texts }) => texts.toLocaleString(), "number detail"],
  ["Answers", ({ answers }) => answers.toLocaleString(), "number detail"],
  ...scoresOf(models).map((kind) => [kind.name, ({ gate }) => figure(score(gate, kind)), "number detail"]),
  ["Expected acceptance", ({ gate }) => figure(gate?.acceptance?.doubly_robust.value), "number detail"],
  ["The gate's reason", ({ gate, restores }) => (restores ? `rolled back to ${versionLabel(restores)}` : gate?.reason ?? "imported"), "prose detail"],
  ["Serve", (model) => element("div", { class: "actions" }, model.kept ? actions(model, model === models[0]) : null)],
];

function actions({ version, pinned }, isNewest) {
  const label = versionLabel(version);
  const act = (path, version, title, consequence, yes) => async () => {
    if (!(await confirm(title, consequence, yes))) return;
    await post(path, { version }).then(({ served }) => toast(`Taggers now serve ${versionLabel(served)}.`), (error) => toast(error.message, true));
    await refresh();
  };
  const pin = act("v1/models/pin", version, `Pin ${label}?`, "Taggers serve it until it is unpinned. The trainer carries on, so you can look at its later versions before they go live.", "Pin");
  const unpin = act("v1/models/pin", null, `Unpin ${label}?`, "Taggers serve the newest version again.", "Unpin");
  const rollBack = act("v1/models/rollback", version, `Roll back to ${label}?`, "Taggers serve a copy of it, under a new number, and any pin ends. The trainer drops what it has learned since, and suspends the answers that came since, until `spanstream users restore`.", "Roll back");
  return [pinned ? button("Unpin", unpin) : button("Pin", pin), isNewest ? null : button("Roll back", rollBack)];
}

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
    { name: "Recall of unseen names", points: models.map(({ gate }) => point(gate?.unseen_recall)) },
  ]);
}

export async function refresh() {
  const { models, acceptance } = await get("v1/models");
  // At its true size, so that the labels stay legible on a phone.
  const width = byId("history-plot").clientWidth;
  if (!width || !hasChanged("learning", [models, acceptance, width])) return;
  byId("acceptance-plot").replaceChildren(...acceptancePlot(acceptance.slice(-PLOTTED_VERSIONS), width));
  byId("history-plot").replaceChildren(...historyPlot(models.slice(-PLOTTED_VERSIONS), width));
  diff.setVersions(models);
  const listed = models.slice(-LISTED_VERSIONS).reverse();
  byId("versions").replaceChildren(listed.length ? table(columns(listed), listed) : "");
}

export const { clear, start } = diff;
