// Who is reviewing: whom a proxy has named, or else the name that this browser was given once.

import { askForText } from "./dialogs.js";
import { byId, name } from "./dom.js";

const KEY = "spanstream.user";
let proxyUser = null;

export const currentUser = () => proxyUser ?? (localStorage.getItem(KEY)?.trim() || null);

export function setProxyUser(user) {
  if (user === proxyUser) return;
  proxyUser = user;
  show();
}

/** Resolves to null if they will not say. */
export async function needUser() {
  return currentUser() ?? (await ask());
}

async function ask() {
  const hint = "Your answers carry this name, so that they are told from your colleagues'.";
  const user = await askForText("Who is reviewing?", "Your name", hint, currentUser());
  if (user) localStorage.setItem(KEY, user);
  show();
  return currentUser();
}

function show() {
  const title = proxyUser ? "From your login" : "Change your name";
  Object.assign(byId("user"), { hidden: !currentUser(), disabled: Boolean(proxyUser), title });
  byId("user").replaceChildren(name(currentUser() ?? ""));
}

export function start() {
  byId("user").addEventListener("click", ask);
  show();
}
