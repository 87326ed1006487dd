// Builds elements. A string only ever becomes a text node or an attribute's value, so data is never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {string | number | boolean | null | undefined} Attribute */
/** @typedef {Record<string, Attribute | EventListener | Record<string, string>>} Props */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props] attributes; `onclick` and the like are listeners, and `style` is a map of properties
 * @param {...Child} children
 */
export function h(tag, props = {}, ...children) {
  return build(document.createElement(tag), props, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Props} [props]
 * @param {...Child} children
 */
export function svg(tag, props = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Props} props
 * @param {Child[]} children
 */
function build(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (typeof value === "object") Object.entries(value).forEach(([k, v]) => element.style.setProperty(k, v));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const shown = children.flat(2).filter((child) => child !== false && child !== null && child !== undefined);
  return shown.map((child) => (child instanceof Node ? child : String(child)));
}

/**
 * Replaces an element's content. The focus stays on whatever has the same id afterwards,
 * and a wide table stays scrolled.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement?.id : null;
  const scrolled = element.querySelector(".scroll")?.scrollLeft;
  element.replaceChildren(...nodes(children));
  if (scrolled) element.querySelector(".scroll")?.scrollTo({ left: scrolled });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * Hands the browser a file to save.
 * @param {string} name
 * @param {Blob} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Gives a `fill` that redraws only when the data changed, so that an open menu or selected text is left alone.
 * @type {(element: Element) => (data: unknown, draw: () => Child) => void}
 */
export function steady(element) {
  let shown = "";
  return (data, draw) => {
    if (shown !== JSON.stringify(data)) fill(element, draw());
    shown = JSON.stringify(data);
  };
}
