// What the pipeline is, and what is wrong with it.

import { get } from "./api.js";
import { byId, element, hasChanged, hueOf, meta, moment, plural } from "./dom.js";
import { setProxyUser } from "./user.js";

const RECENT_MS = 3_600_000;

/** The latest of `/v1/status`. */
export const pipeline = { types: [], max_span_words: 10, correction_users: 1 };
let unsentAnswers = null;
let lastProblems = [];

const refusal = ({ topic, reason, count, message, time }) =>
  `${plural(count, "record")} of ${topic} ${count === 1 ? "was" : "were"} refused as ${reason}, last at ${moment(time)}: ${message}`;

export async function refresh() {
  try {
    const [status, { problems, refused, lag }] = await Promise.all([get("v1/status"), get("v1/problems")]);
    Object.assign(pipeline, status);
    // In this order first, so that a type has the same colour on every visit.
    status.types.forEach(hueOf);
    setProxyUser(status.user);
    const isRecent = ({ time }) => Date.now() - new Date(time) < RECENT_MS;
    lastProblems = [...problems, ...refused.filter(isRecent).map(refusal)];
    const waiting = status.waiting_for.join(", ");
    if (lastProblems.length) showState(plural(lastProblems.length, "problem"), "lost");
    else showState(waiting ? `Starting: ${waiting}` : "Running", waiting ? "waiting" : "ready");
    showFacts(lag, refused.filter((one) => !isRecent(one)));
  } catch (error) {
    lastProblems = [`The console gets no answer from spanstream: ${error.message}.`];
    showState("No connection", "lost");
  }
  showProblems();
}

/** Null once all have arrived. */
export function setUnsentAnswers(message) {
  unsentAnswers = message;
  showProblems();
}

function showState(textContent, kind) {
  if (hasChanged("state", textContent)) Object.assign(byId("state"), { textContent, className: `state ${kind}` });
}

function showProblems() {
  const problems = [unsentAnswers, ...lastProblems].filter(Boolean);
  if (!hasChanged("problems", problems)) return;
  byId("problems").replaceChildren(...problems.map((problem) => element("li", {}, problem)));
  byId("problems").hidden = problems.length === 0;
}

function showFacts(lag, refused) {
  if (!hasChanged("facts", [pipeline, lag, refused])) return;
  const facts = {
    Input: pipeline.input,
    Roles: pipeline.roles.join(", "),
    Model: pipeline.model_version ?? (pipeline.roles.includes("tagger") ? "none yet" : "in the taggers"),
    List: plural(pipeline.kb_names, "name"),
  };
  for (const { role, records } of lag) facts[`Lag, ${role}`] = plural(records, "record");
  const pair = ([term, value]) => [element("dt", {}, term), element("dd", {}, value)];
  byId("facts").replaceChildren(...Object.entries(facts).flatMap(pair));
  byId("refused").replaceChildren(...refused.map((one) => element("li", {}, meta(refusal(one)))));
}

/** For a pipeline that has no results. */
export function whatToSend() {
  if (!pipeline.input) return [];
  const code = (text) => element("code", {}, text);
  const [words, example] = pipeline.input_format.split(/(?<=such as )/);
  return [
    element("h2", {}, "No text has been tagged yet"),
    element("p", {}, "Send records to the topic ", code(pipeline.input), " at ", code(pipeline.brokers), "."),
    element("p", {}, "Each value is ", words, example ? code(example) : "."),
  ];
}
