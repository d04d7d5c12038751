// The rules and the added names, with who made each, and a way to take any back.

import { get, post } from "./api.js";
import { confirm } from "./dialogs.js";
import { button, byId, element, empty, hasChanged, meta, moment, name, plural, toast, typeLabel } from "./dom.js";

/** What an answer or a rule says. */
export function verdictOf({ answer, type, kb_id: id, shown }) {
  if (answer === "not_entity") return element("span", {}, "no entity");
  if (answer === "none") return element("span", {}, `not ${shown.join(" or ")}`);
  return element("span", {}, typeLabel(type), id == null ? "" : id ? [" ", name(id)] : " with no id");
}

const madeBy = (user, time) => [name(user || "an unnamed user"), time ? `, ${moment(time)}` : ""];

function item(words, verdict, details, consequence, path, body) {
  const takeBack = async ({ currentTarget: pressed }) => {
    if (!(await confirm(["Take back “", name(words), "”?"], consequence, "Take back"))) return;
    pressed.disabled = true;
    try {
      await post(path, body);
      pressed.textContent = "Taking back…";
    } catch (error) {
      pressed.disabled = false;
      toast(`It was not taken back: ${error.message}`, true);
    }
  };
  const what = element("div", {}, element("p", { class: "inline" }, element("b", {}, name(words)), verdict), details);
  return element("li", {}, what, element("div", { class: "actions" }, button("Take back", takeBack)));
}

function ruleItem({ name: words, rule, answers }) {
  const differs = (answer) => !rule || ["answer", "type"].some((key) => answer[key] !== rule[key]);
  const line = (answer) => element("p", { class: "meta" }, madeBy(answer.user, answer.time), differs(answer) ? [": ", verdictOf(answer)] : null);
  const verdict = rule ? verdictOf(rule) : meta(`holds once ${answers.at(-1).least_users} people agree`);
  return item(words, verdict, answers.map(line), "The rule ends for everybody, and the answers that made it are retracted.", "v1/rules/retract", { name: words });
}

function nameItem({ key, surface, type, id, user, time }) {
  const verdict = type ? verdictOf({ type, kb_id: id }) : meta("blocked");
  return item(surface, verdict, element("p", { class: "meta" }, madeBy(user, time)), "The name leaves the list, unless a file has it too.", "v1/kb/remove", { key });
}

export async function refresh() {
  const { rules, names, all_names: count } = await get("v1/rules");
  const list = (items, nothing) => (items.length ? element("ul", { class: "card items" }, items) : empty(nothing));
  if (hasChanged("rules", rules)) byId("rule-list").replaceChildren(list(rules.map(ruleItem), "There are no rules."));
  if (hasChanged("added", names)) byId("added").replaceChildren(list(names.map(nameItem), "No name has been added."));
  const part = count > names.length ? ` These are the latest ${names.length.toLocaleString()}; the export has all.` : "";
  byId("added-size").textContent = `${plural(count, "name")} beside those in the lists' files.${part}`;
}
