// The commonest entities over time, and each reviewer's trust.

import { get } from "./api.js";
import { byId, element, empty, hasChanged, meta, moment, name, table, typeLabel } from "./dom.js";
import { bars } from "./plot.js";

const UNITS = [["week", 604_800], ["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];
const STATUSES = { set_aside: "set aside", trusted: "trusted by the operator" };

const percent = (share) => `${Math.round(100 * share)}%`;

function duration(seconds) {
  const [unit, length] = UNITS.find(([, length]) => seconds >= length);
  return seconds === length ? unit : `${seconds / length} ${unit}s`;
}

function showTrends({ start, step_seconds: step, entities }) {
  byId("trends-period").textContent = start ? `As archived since ${moment(start)}, with a bar for each ${duration(step)}.` : "";
  const when = (at) => moment(new Date(start).getTime() + 1000 * step * at);
  const columns = [
    ["Entity", (entity) => [name(entity.name), " ", typeLabel(entity.type)]],
    ["Mentions", ({ mentions }) => mentions.toLocaleString(), "number"],
    ["Over time", (entity) => bars(`Mentions of ${entity.name} over time`, entity.type, entity.steps, when), "trend"],
  ];
  byId("trends").replaceChildren(entities.length ? table(columns, entities) : empty("No entities have reached the archive yet."));
}

const trust = (share) => element("span", { class: "estimate" }, element("b", {}, percent(share)), element("span", { class: "range", "--low": "0%", "--high": percent(share) }));

const REVIEWERS = [
  ["Reviewer", ({ user }) => (user ? name(user) : meta("no name"))],
  ["Trust", ({ standing }) => (standing ? trust(standing.trust) : meta("not yet"))],
  ["Answers", ({ standing }) => standing?.answers.toLocaleString() ?? "–", "number"],
  ["Learned", ({ standing }) => standing?.admitted.toLocaleString() ?? "–", "number detail"],
  ["Agrees with others", ({ overlap }) => (overlap?.shared ? `${overlap.agreed} of ${overlap.shared}` : "–"), "number"],
  ["Notes", ({ standing }) => [STATUSES[standing?.status], standing?.reason].filter(Boolean).join("; "), "prose detail"],
];

export async function refresh() {
  const [trends, { users }] = await Promise.all([get("v1/trends"), get("v1/users")]);
  if (hasChanged("trends", trends)) showTrends(trends);
  if (hasChanged("reviewers", users)) byId("reviewers").replaceChildren(users.length ? table(REVIEWERS, users) : empty("Nobody has answered yet."));
}
