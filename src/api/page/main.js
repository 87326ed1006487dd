// The shell: signs in, draws the masthead, and opens the view that the URL names.

import { Refusal, get, hasToken, setToken } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { change, here, link } from "./lib/url.js";
import { signIn } from "./views/sign-in.js";
import { today } from "./views/today.js";
import { button, select } from "./widgets/controls.js";
import { empty } from "./widgets/panel.js";

/** @import { Context, Session, View } from "./lib/types.js" */

const THEME = "funneld.theme";
/** All but the first view are fetched when they are opened. */
const VIEWS = new Map([
  ["funnel", async () => (await import("./views/funnel/index.js")).funnelView],
  ["edit", async () => (await import("./views/editor.js")).editor],
  ["operations", async () => (await import("./views/operations.js")).operations],
]);

const masthead = /** @type {HTMLElement} */ (document.getElementById("masthead"));
const main = /** @type {HTMLElement} */ (document.getElementById("view"));

/** @type {{key: string, stop: AbortController, view?: View}} */
let open = { key: "", stop: new AbortController() };

async function route() {
  const { view: name, params } = here();
  const key = JSON.stringify([name, params.tenant, params.id, params.copy]);
  try {
    if (key === open.key && open.view) return open.view.update?.(params);
  } catch (error) {
    return present(trouble(error));
  }
  open.stop.abort();
  const opening = (open = /** @type {typeof open} */ ({ key, stop: new AbortController() }));
  const { signal } = opening.stop;
  try {
    /** @type {Session} */
    const session = await get("session", signal);
    const tenant = params.tenant ?? session.tenants[0] ?? "default";
    // A link must mean the same to a colleague whose first tenant is another.
    if (!params.tenant && tenant !== "default") return change({ tenant }, "replace");
    /** @type {Context} */
    const context = { session, tenant, params, signal };
    drawMasthead(context, name);
    const build = (await VIEWS.get(name)?.()) ?? today;
    const view = await build(context);
    signal.throwIfAborted();
    view.update?.(params);
    present((opening.view = view));
  } catch (error) {
    if (signal.aborted) return;
    const unknown = error instanceof Refusal && error.status === 401;
    if (unknown) drawMasthead(undefined, name);
    present(unknown ? signIn(hasToken(), route) : trouble(error));
  }
}

/** @param {View} view */
function present(view) {
  const isFirst = !main.querySelector("div");
  document.title = `${view.title} · funneld`;
  fill(main, view.element);
  if (isFirst) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

/** @type {(error: unknown) => View} */
function trouble(error) {
  open.stop.abort();
  open.view = undefined;
  const ways = h(
    "span",
    { class: "controls" },
    button("retry", "Try again", route),
    h("a", { class: "button", href: link("today") }, "Go to Today"),
  );
  const words = error instanceof Refusal ? error.message : `This link cannot be read (${error}).`;
  return {
    title: "Error",
    element: h("div", { class: "card", role: "alert" }, empty("This view cannot be shown", words, ways)),
  };
}

/** @type {(context: Context | undefined, current: string) => void} */
function drawMasthead(context, current) {
  /** @type {(view: string, label: string, isHere: boolean) => HTMLElement} */
  const tab = (view, label, isHere) =>
    h("a", { id: `to-${view}`, href: link(view), "aria-current": isHere && "page" }, label);
  const tenants = [...new Set(context ? [...context.session.tenants, context.tenant] : [])];
  const switchTenant = (/** @type {string} */ tenant) => location.assign(link("today", { tenant }));
  fill(
    masthead,
    h(
      "a",
      { class: "brand", href: link("today") },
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
addEventListener("hashchange", route);
void route();
