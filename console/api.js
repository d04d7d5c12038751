// The HTTP API. Paths are relative, so the console also works under a proxy's prefix.

/** An error has no `status` if there was no answer. */
async function call(path, options) {
  // A page that was opened with a password in its address would pass that on, and fetch refuses such a URL.
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  // A proxy's login page is no answer, though it comes with status 200.
  const body = await response.json().catch((error) => (response.ok ? Promise.reject(error) : {}));
  if (!response.ok) throw Object.assign(new Error(body.error ?? `the server answers ${response.status}`), { status: response.status });
  return body;
}

export const get = (path) => call(path);

export const post = (path, body) =>
  call(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

/** Runs `work` now, and again whenever it has been over for `ms`. It rests while the tab is hidden. */
export async function repeat(ms, work) {
  try {
    if (!document.hidden) await work();
  } finally {
    setTimeout(() => repeat(ms, work), ms);
  }
}
