// The address, which is the page's whole state: `#/streams/<name>/<tab>?<choices>`. And the requests to the service.

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, stream = null, tab = ""] = path.match(/^\/streams\/([\w.-]+)\/?(\w*)/) ?? [];
  return { stream, tab, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Leaves out what is null or undefined. */
function queryString(params) {
  const text = new URLSearchParams(Object.entries(params).filter(([, value]) => value != null)).toString();
  return text && `?${text}`;
}

export function address({ stream, tab = "", params = {} }) {
  return `#/${stream ? `streams/${stream}${tab && `/${tab}`}` : ""}${queryString(params)}`;
}

/** Changes some choices. With `replace`, as for typing and sliding, the Back button skips the step. */
export function choose(changes, { replace = false } = {}) {
  const route = currentRoute();
  const params = { ...route.params, older: null, ...changes }; // A page of the history belongs to one query.
  location[replace ? "replace" : "assign"](address({ ...route, params }));
}

const TOKEN = "driftband-token"; // In session storage, which ends with the tab.
const BUSY_TRIES = 5;

export class Refusal extends Error {
  /** `status` is 0 if the service could not be reached. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
  isNeeded: document.documentElement.dataset.token === "needed",
};

export const access = { mayWrite: false, mayConfigure: false }; // As the service's latest answer to the page says.

export const url = (path, params = {}) => `v1/${path}${queryString(params)}`;

/** `options` are those of `fetch`. */
export async function request(target, options = {}, tries = BUSY_TRIES) {
  if (token.isNeeded && !token.get()) throw new Refusal(401, "");
  const headers = { ...options.headers, ...(token.get() && { authorization: `Bearer ${token.get()}` }) };
  const response = await fetch(target, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Refusal(0, "The service does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 503 && tries > 1) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    return request(target, options, tries - 1);
  }
  const problem = await response.json().catch(() => ({})); // A proxy's error page is not JSON.
  throw new Refusal(response.status, problem.detail ?? `The service answered ${response.status}.`);
}

export async function get(path, params, signal) {
  const response = await request(url(path, params), { signal });
  if (path.startsWith("page/")) {
    const limit = response.headers.get("driftband-access");
    Object.assign(access, { mayWrite: limit !== "read-only", mayConfigure: limit === null });
  }
  return response.json();
}

/** A change is tried once, since the service may have made it even if it answers that it is busy. */
export async function send(method, path, params, body = {}) {
  const options = { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  return (await request(url(path, params), options, 1)).json();
}

let plotly = null;

/** Plotly is large, so only a view with charts waits for it. */
export function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "static/plotly.min.js", onload: resolve });
    script.onerror = () => {
      plotly = null;
      reject(new Refusal(0, "The script for the charts did not load."));
    };
    document.head.append(script);
  });
  return plotly;
}
