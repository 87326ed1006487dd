// Asks for a token, where the API wants one.

import { setToken } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { labelled } from "../widgets/controls.js";
import { failure } from "../widgets/panel.js";

/** @import { View } from "../lib/types.js" */

/** @type {(wasRefused: boolean, done: () => unknown) => View} */
export function signIn(wasRefused, done) {
  const token = h("input", {
    id: "token",
    type: "password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    autocomplete: "current-password",
  });

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    setToken(token.value.trim());
    done();
  }

  const form = h(
    "form",
    { class: "card stack sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "sub" }, "Paste a token from whoever runs this funneld. It is kept in this tab only."),
    wasRefused && failure("That token is not known here."),
    labelled("Token", token),
    h("button", { id: "sign-in", class: "primary" }, "Sign in"),
  );
  return { title: "Sign in", element: h("div", {}, form) };
}
