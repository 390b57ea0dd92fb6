// A facet of numbers. A click chooses a bin; a drag, or Shift and a click, chooses a span.

import { counted } from "./parts.js";
import { element } from "./player/elements.js";

/**
 * @param {import("./types.js").Facet} facet
 * @param {string[]} edges
 * @param {(codes: number[]) => void} choose
 */
export function histogram({ name, clips, families, chosen, isFiltered }, edges, choose) {
  const most = Math.max(...clips, 1);
  const bars = clips.map((count, code) => {
    const counts = `${counted(count, "clips")}, ${counted(families[code], "families")}`;
    const title = `${edges[code]} to ${edges[code + 1]}: ${counts}`;
    const fill = element("i");
    fill.style.height = count ? `max(2px, ${(100 * count) / most}%)` : "0";
    const bar = element("button", { type: "button", title, "data-key": `${name} ${code}` }, fill);
    bar.classList.toggle("out", isFiltered && !chosen.includes(code));
    // The pointer is handled below, for all bars at once. This is for the keyboard.
    bar.onclick = ({ detail, shiftKey }) => {
      if (detail === 0) choose(shiftKey ? [...chosen, code] : [code]);
    };
    return bar;
  });
  const row = element("div", { className: "bars" }, ...bars);

  /** @param {PointerEvent} event */
  const codeAt = ({ clientX }) => {
    const { left, width } = row.getBoundingClientRect();
    const code = Math.floor(((clientX - left) / width) * bars.length);
    return Math.max(0, Math.min(code, bars.length - 1));
  };
  row.onpointerdown = (down) => {
    if (down.button !== 0) return;
    const anchors = down.shiftKey ? [...chosen, codeAt(down)] : [codeAt(down)];
    row.setPointerCapture(down.pointerId);
    row.onpointermove = (move) => {
      const ends = [...anchors, codeAt(move)];
      bars.forEach((bar, code) => {
        bar.classList.toggle("out", code < Math.min(...ends) || code > Math.max(...ends));
      });
    };
    row.onpointerup = (up) => {
      row.onpointermove = row.onpointerup = null;
      choose([...anchors, codeAt(up)]);
    };
  };

  const ends = [edges[0], edges[edges.length - 1]];
  const ticks = ends.map((text) => element("span", { className: "dim" }, text));
  if (chosen.length) {
    const span = `${edges[chosen[0]]} to ${edges[Math.max(...chosen) + 1]}`;
    ticks.splice(1, 0, element("b", {}, span));
  }
  return element("div", { className: "histogram" }, row, element("p", {}, ...ticks));
}
