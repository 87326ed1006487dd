// What users did before, after or between steps.

import { flowDiagram } from "../../charts/flow.js";
import { askFor } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted, eventName } from "../../lib/format.js";
import { change } from "../../lib/url.js";
import { select } from "../../widgets/controls.js";
import { freshness } from "../../widgets/freshness.js";
import { card, empty, warnings } from "../../widgets/panel.js";

/** @import { Definition, Paths } from "../../lib/types.js" */
/** @import { Loader } from "../../widgets/loader.js" */
/** @import { Part } from "./index.js" */
/** @import { Option } from "../../widgets/controls.js" */

const LENGTH = 3;
const MOST_PATHS = 1000;

/** @type {(funnel: Definition, newLoader: () => Loader) => Part} */
export function journeysCard(funnel, newLoader) {
  const content = newLoader();
  const { element, setControls } = card("journeys", "Journeys", content.element);
  const names = funnel.steps.map((step) => eventName(step.event_type));
  const options = /** @type {Option[]} */ ([
    ...names.slice(0, -1).map((name, step) => [`dropped-${step}`, `After dropping at ${name}`]),
    ...names.slice(0, -1).map((name, step) => [`between-${step}`, `Between ${name} and ${names[step + 1]}`]),
    ...names.map((name, step) => [`after-${step}`, `After ${name}`]),
    ...names.map((name, step) => [`before-${step}`, `Before ${name}`]),
  ]);

  /** @type {Part["show"]} */
  function show(query, { path = names.length > 1 ? `dropped-${names.length - 2}` : "after-0" }) {
    const [kind, step] = path.split("-");
    const whose = kind === "dropped" ? { direction: "after", outcome: "dropped" } : { direction: kind };
    const question = {
      query: { ...query, count_by: undefined },
      step: Number(step),
      ...whose,
      length: LENGTH,
      limit: MOST_PATHS,
    };
    setControls(path, () =>
      select("path", options, path, (chosen) => change({ path: chosen }), { "aria-label": "Which journeys" }),
    );
    void content.load(question, async (task) => {
      /** @type {Paths} */
      const { total, paths, as_of, warnings: texts } = await (await askFor("journeys", question, task)).json();
      if (!total) content.askAgain();
      const end =
        kind === "between" ? (names[question.step + 1] ?? "") : kind === "before" ? "nothing earlier" : "nothing more";
      const covered = paths.reduce((sum, { users }) => sum + users, 0);
      const whom =
        covered < total
          ? `The commonest paths, of ${counted(covered, "users")} out of ${counted(total, "users")}`
          : counted(total, "users");
      const note = h(
        "p",
        { class: "footnote" },
        `${whom}, within the funnel's window. An event that is repeated shows once. `,
        freshness({ as_of }),
      );
      const shape = { origin: names[question.step] ?? "", end, length: LENGTH, backwards: kind === "before" };
      return () => [warnings(texts), total ? [flowDiagram(paths, shape), note] : [empty("No journeys to follow")]];
    });
  }
  return { element, show };
}
