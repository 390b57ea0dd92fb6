// A clip's fields, events and objects.

import { counted } from "./parts.js";
import { element } from "./player/elements.js";

/** @param {string[][]} fields */
export function fieldList(fields) {
  const terms = fields.flatMap(([name, value]) => [
    element("dt", { className: "dim" }, name),
    element("dd", {}, value),
  ]);
  const summary = element("summary", {}, "Fields");
  return element("details", { open: true }, summary, element("dl", {}, ...terms));
}

/**
 * A row that has a frame is also a mark under the scrubber, and a click on either goes there.
 * @param {import("./types.js").Table} table
 * @param {import("./types.js").Item} item
 * @param {number} length the item's, in frames
 * @param {import("./player/player.js").Player} player
 */
export function rowTable({ name, columns, rows, total }, item, length, player) {
  const lines = rows.map((row) => {
    const line = element("tr", {}, ...row.map((text) => element("td", {}, text)));
    const step = (Number(row[columns.indexOf("frame")]) - (item.start ?? 0)) / (item.step ?? 1);
    if (step >= 0 && step < length) {
      const onclick = () => player.seek(Math.round(step));
      const title = row.map((text, at) => `${columns[at]} ${text}`).join(", ");
      player.mark(step, step, "event").append(element("i", { title, onclick }));
      Object.assign(line, { onclick, className: "seeks" });
    }
    return line;
  });
  const head = element("tr", {}, ...columns.map((text) => element("th", {}, text)));
  const share = rows.length < total ? `first ${rows.length} of ` : "";
  return element(
    "details",
    { open: true },
    element("summary", {}, share + counted(total, name)),
    element("div", { className: "rows" }, element("table", {}, head, ...lines)),
  );
}
