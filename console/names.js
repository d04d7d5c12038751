// The names that the list lacks: each can be added through the kb topic, or dismissed.

import { get, post } from "./api.js";
import { chooseEntry, chooseType } from "./dialogs.js";
import { button, byId, element, hasChanged, meta, name, plural, toast, typeLabel } from "./dom.js";
import { pipeline } from "./status.js";
import { needUser } from "./user.js";

/** By surface. While the page is open no row moves, so none can slip from under a finger. */
const rows = new Map();

function describe({ surface, type, alias_of: entry, aliases, mentions, score, confirmed, rejected }) {
  const facts = [
    entry && ["alias of ", name(entry)],
    aliases.length && ["also ", aliases.flatMap((alias, at) => [at ? ", " : "", name(alias)])],
    mentions && `found ${plural(mentions, "time")}, mean score ${score.toFixed(2)}`,
    confirmed && `${confirmed} confirmed`,
    rejected && `${rejected} rejected`,
  ];
  const details = facts.filter(Boolean).flatMap((fact, at) => [at ? " · " : "", fact]);
  return [element("p", { class: "inline" }, element("b", {}, name(surface)), typeLabel(type)), element("p", { class: "meta" }, details.flat(2))];
}

function buttons(row) {
  const title = (before, after) => [before, "“", name(row.name.surface), "”", after];
  const attempt = (work) => () => work().catch((error) => toast(`That did not work: ${error.message}`, true));
  const settle = (...outcome) => {
    row.isSettled = true;
    row.actions.replaceChildren(...outcome);
  };
  const add = async (type, id) => {
    const [{ surface, aliases }, by] = [row.name, type && (await needUser())];
    if (!by) return;
    await post("v1/kb", { surface, type, ...(id ? { id } : {}), ...(aliases.length ? { aliases } : {}), added: { by } });
    settle(meta("Added as ", typeLabel(type), id ? [" ", name(id)] : ""));
  };
  const retype = async () => {
    const type = await chooseType(title("Add ", " as which type?"), pipeline.types);
    // An id means something only with its type.
    await add(type, type === row.name.type ? row.name.id : null);
  };
  const alias = async () => {
    const entry = await chooseEntry(title("Of which entry is ", " an alias?"), row.name.alias_of ?? row.name.surface);
    await add(entry?.type, entry?.id);
  };
  const dismiss = async (undo) => {
    await post("v1/kb/dismiss", { names: [row.name.surface, ...row.name.aliases], undo });
    settle(...(undo ? buttons(row) : [meta("Dismissed"), button("Undo", attempt(() => dismiss(true)))]));
  };
  return [
    button("Add", attempt(() => add(row.name.type, row.name.id)), { class: "primary" }),
    button("Retype", attempt(retype)),
    button("Alias", attempt(alias), { title: "Make it another name of an entry" }),
    button("Dismiss", attempt(() => dismiss(false)), { title: "Never suggest it again" }),
  ];
}

export async function refresh() {
  const { names } = await get("v1/kb/suggestions");
  for (const one of names) {
    if (!rows.has(one.surface)) {
      const row = { what: element("div", {}), actions: element("div", { class: "actions" }) };
      row.actions.append(...buttons(row));
      rows.set(one.surface, row);
      byId("suggested").append(element("li", {}, row.what, row.actions));
    }
    const row = Object.assign(rows.get(one.surface), { name: one });
    if (hasChanged(row, one)) row.what.replaceChildren(...describe(one));
  }
  const current = new Set(names.map(({ surface }) => surface));
  for (const [surface, row] of rows) row.actions.parentElement.classList.toggle("stale", !current.has(surface) && !row.isSettled);
  byId("names-empty").hidden = rows.size > 0;
}

export function clear() {
  rows.clear();
  byId("suggested").replaceChildren();
}

export const show = clear;
