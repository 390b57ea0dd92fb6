// The result by two facets, with the combinations that it lacks.

import { counted, grouped } from "./parts.js";
import { element } from "./player/elements.js";

/**
 * @param {import("./types.js").MapData} data
 * @param {{ x: string, y: string }} names
 * @param {(x: number, y: number) => void} choose
 */
export function coverageMap({ x, y, cells }, names, choose) {
  const most = Math.max(...cells.map((cell) => cell.clips), 1);
  const byPlace = new Map(cells.map((cell) => [`${cell.x} ${cell.y}`, cell]));

  /** @type {(column: number, row: number) => HTMLElement} */
  const cellAt = (column, row) => {
    const title = `${names.y} ${labelOf(y, row)}, ${names.x} ${labelOf(x, column)}`;
    const cell = byPlace.get(`${column} ${row}`);
    if (!cell) return element("td", { className: "empty dim", title }, "none");
    const counts = element(
      "button",
      { type: "button", title, onclick: () => choose(column, row) },
      element("b", {}, grouped(cell.clips)),
      element("span", {}, counted(cell.families, "families")),
    );
    counts.style.setProperty("--share", `${10 + (45 * cell.clips) / most}%`);
    return element("td", {}, counts);
  };

  const columns = [...x.labels.keys()];
  const rows = [...y.labels.keys()].map((row) => {
    const head = element("th", { scope: "row" }, labelOf(y, row));
    return element("tr", {}, head, ...columns.map((column) => cellAt(column, row)));
  });
  const heads = columns.map((column) => element("th", { scope: "col" }, labelOf(x, column)));
  const corner = element("th", { className: "dim" }, `${names.y} ↓  ${names.x} →`);
  const size = columns.length * rows.length;
  const notes = [`${grouped(size - cells.length)} of ${counted(size, "cells")} empty.`];
  if (x.labels.length < x.total) notes.push(`The commonest ${x.labels.length} of ${names.x}.`);
  if (y.labels.length < y.total) notes.push(`The commonest ${y.labels.length} of ${names.y}.`);
  return [
    element("p", { className: "dim" }, `${notes.join(" ")} Click a cell to see its clips.`),
    element("table", {}, element("tr", {}, corner, ...heads), ...rows),
  ];
}

/**
 * @param {import("./types.js").MapAxis} axis
 * @param {number} code
 */
function labelOf({ labels, edges }, code) {
  return edges ? `${edges[code]} to ${edges[code + 1]}` : labels[code];
}
