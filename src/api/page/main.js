// The shell: signs in, draws the masthead, and opens the view that the URL names.

import { Refusal, get, hasToken, repeat, setToken } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { server } from "./lib/server.js";
import { change, here, link } from "./lib/url.js";
import { signIn } from "./views/sign-in.js";
import { today } from "./views/today.js";
import { button, select } from "./widgets/controls.js";
import { empty } from "./widgets/panel.js";

/** @import { Context, Session, View } from "./lib/types.js" */

const THEME = "funneld.theme";
const HEARTBEAT_MS = 2000;
/** All but the first view are fetched when they are opened. */
const VIEWS = new Map([
  ["funnel", async () => (await import("./views/funnel/index.js")).funnelView],
  ["edit", async () => (await import("./views/editor.js")).editor],
  ["operations", async () => (await import("./views/operations.js")).operations],
]);

const masthead = /** @type {HTMLElement} */ (document.getElementById("masthead"));
const main = /** @type {HTMLElement} */ (document.getElementById("view"));

const banner = /** @type {HTMLElement} */ (document.getElementById("banner"));

/**
 * @typedef {object} Opened
 * @property {string} key what the view was built for; other parameters only update it
 * @property {string} href
 * @property {AbortController} stop
 * @property {Context} [context]
 * @property {View} [view]
 * @property {boolean} [mayRecover] it failed to open, for a reason that may pass
 */

/** @type {Opened} */
let open = { key: "", href: "", stop: new AbortController() };
let isSigningIn = false;

function route() {
  const { view: name, params } = here();
  const key = JSON.stringify([name, params.tenant, params.id, params.copy]);
  if (key === open.key && open.view) {
    open.href = location.href;
    try {
      open.view.update?.(params);
    } catch (error) {
      showTrouble(error);
    }
  } else if (open.view?.isDirty?.() && !confirm("Leave, and lose the changes that you have not saved?")) {
    history.pushState(null, "", open.href);
    drawMasthead(open.context, here().view);
  } else {
    void build(key);
  }
}

/** Builds the view that the URL names. Building the same one anew keeps the reader's place. @param {string} key */
async function build(key) {
  const { view: name, params } = here();
  const isNew = key !== open.key;
  open.stop.abort();
  isSigningIn = false;
  /** @type {Opened} */
  const opening = (open = { key, href: location.href, stop: new AbortController() });
  const { signal } = opening.stop;
  try {
    /** @type {Session} */
    const session = await get("session", signal);
    const tenant = params.tenant ?? session.tenants[0] ?? "default";
    // A link must mean the same to a colleague whose first tenant is another.
    if (!params.tenant && tenant !== "default") return change({ tenant }, "replace");
    opening.context = { session, tenant, params, signal, reopen: () => void (signal.aborted || build(key)) };
    drawMasthead(opening.context, name);
    const view = await ((await VIEWS.get(name)?.()) ?? today)(opening.context);
    signal.throwIfAborted();
    view.update?.(params);
    present((opening.view = view), isNew);
  } catch (error) {
    if (!signal.aborted) showTrouble(error);
  }
}

/** @type {(view: View, isNew: boolean) => void} */
function present(view, isNew) {
  const isFirst = !main.querySelector("div");
  document.title = `${view.title} · funneld`;
  fill(main, view.element);
  if (isFirst || !isNew) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

/** Takes the view's place, but keeps a draft for when the new token is in. */
function askForToken() {
  if (isSigningIn) return;
  isSigningIn = true;
  const draft = open.view?.isDirty?.() ? open.view : undefined;
  if (!draft) open.stop.abort();

  function done() {
    isSigningIn = false;
    if (!draft) return build(open.key);
    drawMasthead(open.context, here().view);
    present(draft, true);
  }

  drawMasthead(undefined, "");
  present(signIn(hasToken(), done), true);
}

/** @param {unknown} error */
function showTrouble(error) {
  open.stop.abort();
  open.view = undefined;
  open.mayRecover = error instanceof Refusal && error.mayPass;
  const ways = h(
    "span",
    { class: "controls" },
    !open.mayRecover && button("retry", "Try again", () => location.reload()),
    h("a", { id: "home", class: "button", href: home(open.context) }, "Go to Today"),
  );
  const words = error instanceof Refusal ? error.message : `This link cannot be read (${error}).`;
  const notice = empty("This view cannot be shown", words, open.mayRecover && "It opens as soon as it can.", ways);
  present({ title: "Error", element: h("div", { class: "card", role: "alert" }, notice) }, false);
}

/** Today, in a tenant that the token may see. @param {Context | undefined} context */
const home = (context) =>
  link("today", context?.session.role === "admin" ? {} : { tenant: context?.session.tenants[0] });

/** Notices a silent server or a withdrawn token on any view, also one that asks nothing by itself. */
async function heartbeat() {
  if (isSigningIn) return;
  const session = await get("session").catch(() => undefined);
  if (session && open.mayRecover) void build(open.key);
}

function drawBanner() {
  const time = new Date(server.heardAt).toLocaleTimeString("en-GB");
  const words = server.heardAt
    ? `funneld has not answered since ${time}. What you see is no newer than that. The page keeps trying.`
    : "funneld does not answer yet. It may be starting, and waiting for Kafka or its store. The page keeps trying.";
  fill(banner, server.isSilent && h("p", { class: "notice error" }, words));
}

/** @type {(context: Context | undefined, current: string) => void} */
function drawMasthead(context, current) {
  /** @type {(view: string, label: string, isHere: boolean) => HTMLElement} */
  const tab = (view, label, isHere) =>
    h(
      "a",
      { id: `to-${view}`, href: view === "today" ? home(context) : link(view), "aria-current": isHere && "page" },
      label,
    );
  const tenants = [...new Set(context?.session.role === "admin" ? [...context.session.tenants, context.tenant] : [])];
  const switchTenant = (/** @type {string} */ tenant) => location.assign(link("today", { tenant }));
  fill(
    masthead,
    h(
      "a",
      { class: "brand", href: home(context) },
      h("img", { src: "page/icon.svg", alt: "", width: 22, height: 22 }),
      "funneld",
    ),
    context &&
      h(
        "nav",
        {},
        tab("today", "Funnels", current !== "operations"),
        context.session.role === "admin" && tab("operations", "Operations", current === "operations"),
      ),
    h(
      "div",
      { class: "controls" },
      context &&
        tenants.length > 1 &&
        select(
          "tenant",
          tenants.map((name) => [name, name]),
          context.tenant,
          switchTenant,
          { "aria-label": "Tenant" },
        ),
      context?.session.authenticated && button("sign-out", "Sign out", signOut, { class: "quiet" }),
      button("theme", h("i", { class: "half" }), switchTheme, {
        class: "icon",
        title: "Light or dark",
        "aria-label": "Switch between light and dark",
      }),
    ),
  );
}

function signOut() {
  setToken(null);
  location.replace(location.pathname);
}

function switchTheme() {
  const isDark =
    (localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.setItem(THEME, isDark ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

applyTheme();
server.addEventListener("change", drawBanner);
server.addEventListener("unauthorized", askForToken);
addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => {
  if (open.view?.isDirty?.()) event.preventDefault();
});
drawMasthead(undefined, "");
route();
void repeat(HEARTBEAT_MS, new AbortController().signal, heartbeat);
