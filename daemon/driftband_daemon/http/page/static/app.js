// Shows the view that the address names, and keeps it fresh.
// A view has `element`, `close()` and `update(route, signal, isRefresh)`, which fetches and draws.
import { Refusal, currentRoute, token } from "./api.js";
import { overview } from "./overview.js";
import { fill, startTheme } from "./report/parts.js";
import { failure, tokenForm } from "./states.js";
import { streamPage } from "./stream.js";

const REFRESH = 5000; // Milliseconds.
const REST = 10; // A slow view waits this many times as long as it took, so that an open tab is no burden.
const [main, notice, pulse, signOut] = ["main", "#notice", "#pulse", "#sign-out"].map((id) => document.querySelector(id));
let [view, viewed, loading, timer] = [];

async function show(isRefresh = false) {
  clearTimeout(timer);
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const [route, started] = [currentRoute(), performance.now()];
  if (!view || viewed !== route.stream) open(route);
  main.ariaBusy = !isRefresh;
  let again = true;
  try {
    await view.update(route, signal, isRefresh);
    tell("Live", "good");
  } catch (error) {
    if (!signal.aborted) again = fail(error, isRefresh);
  }
  if (signal.aborted) return;
  main.ariaBusy = false;
  if (again) timer = setTimeout(refresh, Math.max(REFRESH, isRefresh ? REST * (performance.now() - started) : 0));
}

function refresh() {
  const isZooming = document.querySelector(".dragcover"); // Plotly covers the page during a drag.
  if (document.hidden || isZooming) timer = setTimeout(refresh, 1000);
  else show(Boolean(view));
}

function open({ stream }) {
  const isMove = view && viewed !== stream;
  view?.close();
  [view, viewed] = [stream ? streamPage(stream) : overview(), stream];
  document.title = stream ? `${stream} · driftband` : "driftband";
  fill(main, view.element);
  if (isMove) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function tell(word, tone, message = "") {
  Object.assign(pulse, { textContent: word, className: `small muted ${tone}` });
  signOut.hidden = !token.get();
  Object.assign(notice, { textContent: message, hidden: !message });
}

/** Returns whether trying again could help. */
function fail(error, isRefresh) {
  if (!(error instanceof Refusal)) console.error(error);
  const mayPass = error.status === 0 || error.status >= 500;
  if (isRefresh && mayPass) {
    tell("Out of date", "warning", `${error.message} What you see may be out of date; trying again.`);
    return true;
  }
  view?.close();
  view = null;
  const [retry, hadToken] = [() => show(), Boolean(token.get())];
  if (error.status === 401) token.forget();
  fill(main, error.status === 401 ? tokenForm(hadToken, retry) : failure(error, retry));
  tell("", "");
  return mayPass;
}

startTheme(localStorage);
signOut.addEventListener("click", () => {
  token.forget();
  location.reload(); // So that nothing of the ledger stays in the page.
});
addEventListener("hashchange", () => show());
show();
