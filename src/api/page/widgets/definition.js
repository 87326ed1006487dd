// The form for a funnel's definition. It edits a draft in place, and keeps the keys that it does not show.

import { fill, h } from "../lib/dom.js";
import { WINDOWS, list, windowOf } from "../lib/format.js";
import { button, checkbox, input, labelled, restructuring, select, suggesting } from "./controls.js";
import { fieldsOf, filterRows, isComplete } from "./filters.js";
import { card } from "./panel.js";
import { textList } from "./text-list.js";

/** @import { Definition, Names, Rule, Suggestions } from "../lib/types.js" */
/** @import { Option } from "./controls.js" */

/** @typedef {{seen: Suggestions, isNew: boolean, changed: () => void}} Editing */

/** @type {Option[]} */
const ORDERS = [
  ["loose", "Anything may come between steps"],
  ["strict", "Skipping a step ends the attempt"],
  ["consecutive", "Any other event ends the attempt"],
];

/** @type {(names: string[]) => Names} */
const oneOrMany = (names) => (names.length === 1 ? (names[0] ?? "") : names);

/** @param {string} text */
const commaList = (text) =>
  text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);

/** @param {string} name */
const slug = (name) =>
  name
    .toLowerCase()
    .normalize("NFD")
    .replace(/\p{M}/gu, "")
    .split(/[^a-z0-9]+/)
    .filter(Boolean)
    .join("-")
    .slice(0, 64);

/** The draft without the rows that are not filled in yet. A form with such rows is previewed, but not saved.
 * @type {(draft: Definition) => Definition} */
export function tidy(draft) {
  /** @type {(rule: Rule) => Rule} */
  const tidyRule = (rule) => ({
    ...rule,
    step_index: undefined,
    event_type: oneOrMany(list(rule.event_type).filter(Boolean)),
    filters: rule.filters?.filter(isComplete),
  });
  return {
    ...draft,
    steps: draft.steps.map(tidyRule),
    exclusions: draft.exclusions?.map(tidyRule).filter((rule) => rule.event_type.length),
  };
}

/** @type {(draft: Definition, editing: Editing) => HTMLElement[]} */
export function definitionForm(draft, editing) {
  const { seen, isNew, changed } = editing;
  /** @param {Partial<Definition>} change */
  const edit = (change) => {
    Object.assign(draft, change);
    changed();
  };
  const id = input("funnel-id", draft.funnel_id, (funnel_id) => edit({ funnel_id }), {
    required: true,
    readonly: !isNew,
    pattern: "[A-Za-z0-9_.\\-]{1,128}",
    title: "Letters, digits, _ . and -",
  });
  const rename = (/** @type {string} */ name) => {
    if (isNew && draft.funnel_id === slug(draft.name ?? "")) id.value = draft.funnel_id = slug(name);
    edit({ name: name || undefined });
  };
  const fields = () => fieldsOf(seen, list(draft.steps[0]?.event_type ?? []));
  /** @type {Map<string, Names>} */
  const segments = new Map(draft.segments?.map((names) => [list(names).join(", "), names]));
  const setSegments = (/** @type {string[]} */ texts) =>
    edit({ segments: texts.map((text) => segments.get(text) ?? oneOrMany(commaList(text))) });
  const setUnit = (/** @type {string[]} */ names) =>
    edit({ aggregate_by: names.length ? oneOrMany(names) : undefined });
  const exclusions = ruleList("exclusion", (draft.exclusions ??= []), draft, editing);
  const steps = ruleList("step", draft.steps, draft, editing, (before) => {
    draft.exclusions?.forEach((exclusion) => followSteps(exclusion, before, draft.steps));
    exclusions.draw();
  });
  const setWindow = (/** @type {string} */ text) =>
    edit({ conversion_window: text, conversion_window_hours: undefined });
  const zones = ["UTC", ...Intl.supportedValuesOf("timeZone"), draft.timezone ?? "UTC"];

  return [
    h(
      "div",
      { class: "card fields" },
      labelled("Name", input("name", draft.name ?? "", rename, { placeholder: "Sign-up to purchase" })),
      labelled("Id", id),
    ),
    card("draft-steps", "Steps", steps.element).element,
    card("draft-rules", "Rules", [
      h(
        "div",
        { class: "fields" },
        labelled(
          "Time to finish",
          suggesting("window", windowOf(draft), () => WINDOWS, setWindow, {
            required: true,
            placeholder: "30m, 24h, 7d",
          }),
        ),
        labelled(
          "Order",
          select("order", ORDERS, draft.order_mode ?? "loose", (order_mode) => edit({ order_mode })),
        ),
        labelled(
          "Days are counted in",
          select(
            "zone",
            [...new Set(zones)].map((zone) => [zone, zone]),
            draft.timezone ?? "UTC",
            (timezone) => edit({ timezone }),
          ),
        ),
      ),
      h(
        "h3",
        {},
        "Segments",
        h("small", {}, "Fields of the first event that are counted live. Any other can be asked of stored events."),
      ),
      textList("segment", "Segment", [...segments.keys()], fields, setSegments),
      h("h3", {}, "Held constant", h("small", {}, "Fields that must be the same at every step, such as the product.")),
      textList("held", "Field", [...(draft.hold_constant ?? [])], fields, (hold_constant) => edit({ hold_constant })),
      h("h3", {}, "Count by", h("small", {}, "Fields that take the user's place, such as the account or the session.")),
      textList("unit-field", "Field", [...list(draft.aggregate_by ?? [])], fields, setUnit),
      h("h3", {}, "Exclusions", h("small", {}, "Events that end an attempt, such as a refund.")),
      exclusions.element,
      checkbox("live", "Count live (otherwise only from stored events)", draft.live !== false, (live) =>
        edit({ live: live ? undefined : false }),
      ),
      checkbox(
        "outcomes",
        "Send an outcome event to Kafka when an attempt converts or drops",
        Boolean(draft.outcomes),
        (on) => edit({ outcomes: on || undefined }),
      ),
    ]).element,
  ];
}

/**
 * Keeps an exclusion between the same two steps when steps move. If one of them is removed, it reaches to the next
 * one outward: between the 2nd and the 3rd of A B C D becomes between A and C once B is gone.
 * @type {(exclusion: Rule, before: Rule[], after: Rule[]) => void}
 */
function followSteps(exclusion, before, after) {
  const places = before.map((step) => after.indexOf(step));
  const isLeft = (/** @type {number} */ place) => place >= 0;
  const { from_step: from, to_step: to } = exclusion;
  const first = from === undefined ? undefined : places.slice(0, from + 1).findLast(isLeft);
  const last = to === undefined ? undefined : places.slice(to).find(isLeft);
  const areSwapped = first !== undefined && last !== undefined && first > last;
  exclusion.from_step = areSwapped ? last : first;
  exclusion.to_step = areSwapped ? first : last;
}

/**
 * @param {"step" | "exclusion"} kind
 * @param {Rule[]} rules
 * @param {Definition} draft
 * @param {Editing} editing
 * @param {(before: Rule[]) => void} [rearranged] hears of each change to the list itself
 */
function ruleList(kind, rules, draft, { seen, changed }, rearranged) {
  const element = h("div", { class: "rules" });
  let before = [...rules];
  const restructure = restructuring(draw, () => {
    rearranged?.(before);
    before = [...rules];
    changed();
  });

  /** @type {(rule: Rule, at: number) => HTMLElement} */
  function ruleRow(rule, at) {
    const [id, types] = [`${kind}-${at}`, list(rule.event_type)];
    rule.event_type = types;
    const boxes = types.map((name, which) => {
      const type = (/** @type {string} */ text) => {
        types[which] = text;
        changed();
      };
      const props = {
        placeholder: "event type",
        "aria-label": `Event type of ${kind} ${at + 1}`,
        required: which === 0,
      };
      return [
        which > 0 && h("span", { class: "sub" }, "or"),
        suggesting(`${id}-type-${which}`, name, () => [...Object.keys(seen.event_types), "*"], type, props),
      ];
    });
    /**
     * @param {string} name
     * @param {string} sign
     * @param {string} label
     * @param {boolean} disabled
     * @param {() => unknown} change
     * @param {string} focus
     */
    const tool = (name, sign, label, disabled, change, focus) =>
      button(`${id}-${name}`, sign, () => restructure(change, focus), {
        class: "icon",
        disabled,
        title: label,
        "aria-label": label,
      });
    const move = (/** @type {number} */ to) => () => rules.splice(to, 0, ...rules.splice(at, 1));
    const tools = h(
      "span",
      { class: "tools" },
      tool("or", "or", "Accept another event type too", false, () => types.push(""), `${id}-type-${types.length}`),
      kind === "step" && tool("up", "↑", "Move up", at === 0, move(at - 1), `${kind}-${at - 1}-type-0`),
      kind === "step" &&
        tool("down", "↓", "Move down", at === rules.length - 1, move(at + 1), `${kind}-${at + 1}-type-0`),
      tool(
        "remove",
        "×",
        `Remove this ${kind}`,
        kind === "step" && rules.length === 1,
        () => rules.splice(at, 1),
        `${kind}-add`,
      ),
    );
    const filters = filterRows(`${id}-filter`, (rule.filters ??= []), { seen, types: () => types, changed });
    const scope =
      kind === "exclusion" &&
      h(
        "div",
        { class: "controls sub" },
        "between step",
        stepNumber(rule, at, "from_step", 1),
        "and step",
        stepNumber(rule, at, "to_step", "last"),
      );
    return h(
      "div",
      { class: "rule" },
      h("span", { class: "ordinal" }, kind === "step" ? at + 1 : "⊘"),
      h("div", { class: "types" }, boxes),
      tools,
      scope,
      filters,
    );
  }

  /**
   * People count steps from 1, and definitions from 0.
   * @param {Rule} rule
   * @param {number} at
   * @param {"from_step" | "to_step"} key
   * @param {number | string} placeholder
   */
  function stepNumber(rule, at, key, placeholder) {
    const type = (/** @type {string} */ text) => {
      rule[key] = text ? Number(text) - 1 : undefined;
      changed();
    };
    const onfocus = () => box.setAttribute("max", String(draft.steps.length));
    const box = input(`${kind}-${at}-${key}`, rule[key] === undefined ? "" : String(rule[key] + 1), type, {
      type: "number",
      min: 1,
      placeholder,
      onfocus,
      "aria-label": key.replace("_", " "),
    });
    return box;
  }

  function draw() {
    const add = () => restructure(() => rules.push({ event_type: "" }), `${kind}-${rules.length}-type-0`);
    fill(
      element,
      rules.map(ruleRow),
      button(`${kind}-add`, kind === "step" ? "+ Step" : "+ Exclusion", add, { class: kind === "step" ? "" : "quiet" }),
    );
  }

  draw();
  return { element, draw };
}
