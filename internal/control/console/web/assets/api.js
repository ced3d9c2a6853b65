import { $ } from "./dom.js";

const TOKEN = "keyway-admin-token";
const PATIENCE_MS = 5000;

// The link from `keyway console` has a token in its fragment, which is taken out of sight.
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!/^\P{Cc}+$/u.test(token ?? "")) return false;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}
takeTokenFromLink();
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());

// A Refusal is the proxy's own answer, and Silence means that there was none.
export class Refusal extends Error {}
export class Silence extends Error {}

// Each browser has its own words for a failed fetch, and none of them says more than this.
function silence(error) {
  throw new Silence(error.name === "TimeoutError" ? "the request has timed out" : "the connection has failed");
}

export const get = (path, parameters = {}) => request(`${path}?${new URLSearchParams(parameters)}`, () => ({ signal: AbortSignal.timeout(PATIENCE_MS) }));

// query is get for a question that needs a body.
export const query = (path, body) => request(path, () => ({ method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MS) }));

// post waits for as long as the work takes, or until signal.
export const post = (path, body, signal) => request(path, () => ({ method: "POST", body: JSON.stringify(body), signal }));

// A header has one byte for each character of its string, and the proxy compares tokens in UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// options is called for each attempt, so that typing the token does not use up the timeout.
async function request(path, options) {
  for (;;) {
    await login;
    const token = sessionStorage.getItem(TOKEN);
    const headers = token ? { Authorization: `Bearer ${asBytes(token)}` } : {};
    const response = await fetch(`api/v1/${path}`, { ...options(), headers, cache: "no-store" }).catch(silence);
    if (response.status === 401) {
      if (token === sessionStorage.getItem(TOKEN)) login ??= askForToken(token !== null);
      continue;
    }
    if (!response.headers.get("Content-Type")?.startsWith("application/json")) { // as from a load balancer in between
      throw new Silence(`something else has answered, with HTTP status ${response.status}`);
    }
    const reply = await response.json().catch(silence);
    if (!response.ok) throw new Refusal(reply.error);
    return reply;
  }
}

// login is pending while the token is being asked for.
let login = null;

function askForToken(wrong) {
  $("wrong-token").hidden = !wrong;
  $("login").showModal();
  return new Promise((resolve) => {
    $("login").onclose = () => {
      sessionStorage.setItem(TOKEN, $("token").value.trim());
      $("token").value = "";
      login = null;
      resolve();
    };
  });
}
