// The URL's fragment holds the whole view, as in `#funnel?id=checkout&range=7d`.

/** @typedef {Record<string, string | undefined>} Params */

/** @returns {{view: string, params: Params}} */
export function here() {
  const [view, query] = location.hash.slice(1).split("?", 2);
  return { view: view || "today", params: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * A link to a view of the same tenant.
 * @param {string} view
 * @param {Params} [params] an empty value is left out
 */
export function link(view, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ tenant: here().params.tenant, ...params })) {
    if (value) query.set(name, value);
  }
  return query.size ? `#${view}?${query}` : `#${view}`;
}

/**
 * Changes some parameters of the present view.
 * @param {Params} changes
 * @param {"assign" | "replace"} [how] `replace` leaves no step in the history
 */
export function change(changes, how = "assign") {
  const { view, params } = here();
  location[how](link(view, { ...params, ...changes }));
}
