// The users behind a step's number.

import { askFor } from "../../lib/api.js";
import { zoneOf } from "../../lib/days.js";
import { download, h } from "../../lib/dom.js";
import { count, counted, eventName } from "../../lib/format.js";
import { change } from "../../lib/url.js";
import { button, select } from "../../widgets/controls.js";
import { freshness } from "../../widgets/freshness.js";
import { card, empty, row, table, warnings } from "../../widgets/panel.js";
import { fileName } from "./toolbar.js";

/** @import { Definition, People, Person } from "../../lib/types.js" */
/** @import { Loader } from "../../widgets/loader.js" */
/** @import { Part } from "./index.js" */
/** @import { Option } from "../../widgets/controls.js" */

const PAGE = 8;

/** @type {(funnel: Definition, newLoader: () => Loader) => Part} */
export function peopleCard(funnel, newLoader) {
  const [content, file] = [newLoader(), newLoader()];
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

  /** The `after` of each page before the one shown, for the question that they belong to. */
  let paging = { question: "", cursors: /** @type {string[]} */ ([]) };

  /** @type {Part["show"]} */
  function show(query, params, latest) {
    const who = params.who ?? (names.length > 1 ? `dropped-${names.length - 2}` : "reached-0");
    const [outcome, step] = who.split("-");
    const question = { query: { ...query, count_by: undefined }, outcome, step: Number(step) };
    if (paging.question !== JSON.stringify(question)) paging = { question: JSON.stringify(question), cursors: [] };
    const name = fileName(funnel, `${outcome}-step-${question.step + 1}`, latest, { ...params, by: undefined });
    // Each download is a question of its own.
    const save = () =>
      file.reload([question, Date.now()], async (task) => {
        const list = await (await askFor("users.csv", question, task)).blob();
        return () => void download(name, list);
      });
    setControls(question, () => [
      select("who", options, who, (chosen) => change({ who: chosen }), { "aria-label": "Which users" }),
      button("people-csv", "Download list", save),
    ]);

    /** @param {string[]} cursors */
    function turnTo(cursors) {
      paging.cursors = cursors;
      void content.load([question, cursors], async (task) => {
        const response = await askFor("users", { ...question, limit: PAGE, after: cursors.at(-1) }, task);
        /** @type {People} */
        const page = await response.json();
        if (!page.total) content.askAgain();
        const nobody = empty("Nobody", "The newest events show here once a checkpoint has stored them.");
        const list = table(["User", "Entered", `Reached ${names[question.step]}`], page.users.map(personRow));
        return () => [warnings(page.warnings), page.total ? [list, pager(page, cursors, turnTo)] : [nobody]];
      });
    }

    turnTo(paging.cursors);
  }
  return { element, show };
}

/** @type {(page: People, cursors: string[], turnTo: (cursors: string[]) => void) => HTMLElement} */
function pager({ total, users, next, as_of }, cursors, turnTo) {
  const first = cursors.length * PAGE;
  const place = `${count(first + 1)} to ${count(first + users.length)} of ${counted(total, "users")}. `;
  return h(
    "div",
    { class: "pager" },
    h("span", { class: "sub" }, place, freshness({ as_of })),
    button("people-back", "Previous", () => turnTo(cursors.slice(0, -1)), { disabled: !cursors.length }),
    button("people-next", "Next", () => turnTo([...cursors, next ?? ""]), { disabled: next === null }),
  );
}
