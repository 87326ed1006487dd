// The users behind a step's number.

import { askFor } from "../../lib/api.js";
import { zoneOf } from "../../lib/days.js";
import { download, h } from "../../lib/dom.js";
import { count, counted, eventName } from "../../lib/format.js";
import { change } from "../../lib/url.js";
import { button, select } from "../../widgets/controls.js";
import { card, empty, loader, row, table, warnings } from "../../widgets/panel.js";

/** @import { Definition, People, Person } from "../../lib/types.js" */
/** @import { Part } from "./index.js" */
/** @import { Option } from "../../widgets/controls.js" */

const PAGE = 8;

/** @type {(funnel: Definition, signal: AbortSignal) => Part} */
export function peopleCard(funnel, signal) {
  const [content, file] = [loader(signal), loader(signal)];
  const { element, setControls } = card("people", "Users", [file.element, content.element]);
  const names = funnel.steps.map((step) => eventName(step.event_type));
  const options = /** @type {Option[]} */ ([
    ...names.slice(0, -1).map((name, step) => [`dropped-${step}`, `Who dropped after ${name}`]),
    ...names.map((name, step) => [`reached-${step}`, `Who reached ${name}`]),
  ]);
  const clock = new Intl.DateTimeFormat("en-GB", { timeZone: zoneOf(funnel), dateStyle: "medium", timeStyle: "short" });

  /** @param {Person} person */
  const personRow = ({ user_id, entered_at, reached_at, in_progress }) =>
    row(
      [h("code", {}, user_id), in_progress && h("span", { class: "badge" }, "still has time")],
      clock.format(new Date(entered_at)),
      clock.format(new Date(reached_at)),
    );

  /** @type {Part["show"]} */
  function show(query, { who = names.length > 1 ? `dropped-${names.length - 2}` : "reached-0" }) {
    const [outcome, step] = who.split("-");
    const question = { query: { ...query, count_by: undefined }, outcome, step: Number(step) };
    const save = () =>
      file.reload(question, async (task) => {
        download(`${funnel.funnel_id}-${who}.csv`, await (await askFor("users.csv", question, task)).blob());
        return () => null;
      });
    setControls(question, () => [
      select("who", options, who, (chosen) => change({ who: chosen }), { "aria-label": "Which users" }),
      button("people-csv", "Download list", save),
    ]);

    /** @type {(how: "load" | "reload", cursors: string[]) => Promise<void>} */
    const page = (how, cursors) =>
      content[how](question, async (task) => {
        /** @type {People} */
        const {
          total,
          users,
          next,
          warnings: texts,
        } = await (await askFor("users", { ...question, limit: PAGE, after: cursors.at(-1) }, task)).json();
        if (!total) content.askAgain();
        const first = cursors.length * PAGE;
        const pager = h(
          "div",
          { class: "pager" },
          h(
            "span",
            { class: "sub" },
            `${count(first + 1)} to ${count(first + users.length)} of ${counted(total, "users")}, from stored events`,
          ),
          button("people-back", "Previous", () => page("reload", cursors.slice(0, -1)), { disabled: !cursors.length }),
          button("people-next", "Next", () => page("reload", [...cursors, next ?? ""]), { disabled: next === null }),
        );
        const list = [table(["User", "Entered", `Reached ${names[question.step]}`], users.map(personRow)), pager];
        return () => [
          warnings(texts),
          total ? list : [empty("Nobody", "The newest events show here once a checkpoint has stored them.")],
        ];
      });
    void page("load", []);
  }
  return { element, show };
}
