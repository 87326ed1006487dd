// The pipeline: where each partition stands, and the records that were rejected.

import { get, repeat } from "../lib/api.js";
import { h, steady } from "../lib/dom.js";
import { ago, bytes, count, duration } from "../lib/format.js";
import { loader } from "../widgets/loader.js";
import { card, empty, row, stat, table, warnings } from "../widgets/panel.js";

/** @import { Context, Partition, Rejected, Status, View } from "../lib/types.js" */

const REFRESH_MS = 2000;

/** @type {(context: Context) => Promise<View>} */
export async function operations({ signal }) {
  const [summary, partitions, rejections] = [loader(signal), h("div"), loader(signal)];
  const showPartitions = steady(partitions);
  const records = h("div");
  const showRecords = steady(records);

  void repeat(REFRESH_MS, signal, async () => {
    await summary.reload("status", async (task) => {
      /** @type {Status} */
      const status = await get("status", task.signal);
      return () => {
        showPartitions(status.partitions, () => partitionsTable(status));
        return h("div", { class: "stack" }, warnings(status.warnings), totals(status));
      };
    });
    await rejections.reload("rejections", async (task) => {
      /** @type {{rejections: Rejected[]}} */
      const list = await get("rejections", task.signal);
      return () => {
        showRecords(list.rejections, () => rejectionList(list.rejections));
        return records;
      };
    });
  });
  const header = h("header", { class: "page" }, h("h1", {}, "Operations"));
  const cards = [
    card("partitions", "Partitions", partitions),
    card("rejections", "Recently rejected records", rejections.element),
  ];
  return {
    title: "Operations",
    element: h(
      "div",
      { class: "stack" },
      header,
      summary.element,
      cards.map(({ element }) => element),
    ),
  };
}

/** @param {Status} status */
function totals({ caught_up, records_read, records_stored, as_of, partitions }) {
  /** @type {(value: (one: Partition) => number | null, format: (total: number) => string) => string} */
  const sum = (value, format) =>
    partitions.some((one) => value(one) === null)
      ? "Unknown"
      : format(partitions.reduce((total, one) => total + (value(one) ?? 0), 0));
  const pods = new Set(partitions.flatMap((one) => one.owner ?? [])).size;
  const isBehind = partitions.some((one) => one.behind || one.paused);
  const noClock = isBehind ? "the newest event is unknown" : "no events yet";
  return h(
    "div",
    { class: "stats" },
    stat(
      "Reading",
      isBehind ? "Behind" : caught_up ? "Caught up" : "Keeping up",
      as_of ? `newest event ${ago(as_of)}` : noClock,
    ),
    stat("Lag", sum(lagOf, count), "records not yet read"),
    stat("Records read", count(records_read), `${count(records_stored)} stored`),
    stat(
      "State",
      sum((one) => one.state_bytes, bytes),
      `on ${pods} ${pods === 1 ? "pod" : "pods"}`,
    ),
  );
}

/** A partition that is behind by no records has not heard where its log ends. @param {Partition} partition */
const lagOf = ({ lag, behind }) => (behind && !lag ? null : lag);

/** @param {string | null} moment */
const utc = (moment) => (moment ? `${moment.slice(0, 10)} ${moment.slice(11, 19)}` : "–");

/** @param {Status} status */
function partitionsTable({ partitions, exchange_topic }) {
  const rows = partitions.flatMap((one) => {
    const trouble = one.owner === null ? "no owner answers" : (one.paused ?? (one.behind && "behind"));
    const lag = lagOf(one);
    const own = row(
      [one.partition, trouble && h("span", { class: "badge" }, trouble)],
      h("code", {}, one.owner ?? "–"),
      count(one.epoch),
      count(one.offset),
      lag === null ? "unknown" : count(lag),
      ...(exchange_topic ? [one.exchange_lag === null ? "unknown" : count(one.exchange_lag)] : []),
      one.state_bytes === null ? "–" : bytes(one.state_bytes),
      duration(one.checkpoint_age_s),
      utc(one.watermark),
    );
    const inputs = one.inputs.map((input) =>
      row(
        h("small", {}, `${input.topic}/${input.partition}`),
        "",
        "",
        count(input.offset),
        lag === null ? "unknown" : count(input.lag),
      ),
    );
    return inputs.length > 1 ? [own, ...inputs] : [own];
  });
  const lags = exchange_topic ? ["Lag", "Exchange lag"] : ["Lag"];
  const headings = ["Partition", "Owner", "Epoch", "Offset", ...lags, "State", "Checkpoint age", "Watermark (UTC)"];
  const exchange = `Partitions pass events and links to each other through the topic ${exchange_topic}.`;
  return [table(headings, rows), exchange_topic && h("p", { class: "footnote" }, exchange)];
}

/** @param {Rejected[]} rejections */
function rejectionList(rejections) {
  if (!rejections.length) {
    const earlier =
      "This list starts empty when a pod does. Earlier ones are in the dead-letter topic, if there is one.";
    return empty(
      "None since the pods started",
      "A record with no user, type or readable time would show here.",
      earlier,
    );
  }
  const items = rejections.map(({ at, partition, offset, explanation, excerpt }) => {
    const place = `partition ${partition} · offset ${offset} · ${utc(at)} UTC`;
    return h("li", {}, h("b", {}, explanation), h("small", {}, place), h("code", {}, excerpt));
  });
  return h("ul", { class: "records" }, items);
}
