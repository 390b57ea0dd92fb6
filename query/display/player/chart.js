// A curve with its axes, a cursor, and a key that gives each line's value at the cursor.

import { element, svg, swatch } from "./elements.js";
import { latestAt } from "./timeline.js";

/**
 * @param {number} value
 * @param {number} digits
 */
function numberText(value, digits) {
  if (Number.isInteger(value) && Math.abs(value) < 1e9) return String(value);
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size < 1e-4 || size >= 1e9 ? rounded.toExponential() : String(rounded);
}

/**
 * How far across the chart a position lies, from 0 to 1.
 * @param {import("./types.js").Chart} chart
 * @param {number} position
 */
function across({ first, last }, position) {
  return last > first ? (position - first) / (last - first) : 0.5;
}

/**
 * The lines alone, stretched over the element's box.
 * @param {import("./types.js").Chart} chart
 */
export function plot(chart) {
  const { low, high } = chart;
  const paths = chart.lines.map(({ colour, positions, values }) => {
    const points = values.map((value, at) => {
      if (value === null) return "";
      const x = (1000 * across(chart, positions[at])).toFixed(1);
      const y = (high > low ? (1000 * (high - value)) / (high - low) : 500).toFixed(0);
      // The h0 gives a point that stands alone a dot.
      return (values[at - 1] ?? null) === null ? `M${x} ${y}h0` : `L${x} ${y}`;
    });
    const kind = values.length === 1 ? "dot" : "";
    return svg("path", { stroke: colour, class: kind, d: points.join("") });
  });
  const box = { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", class: "lines" };
  return svg("svg", box, ...paths);
}

export class ChartView {
  #chart;
  #cursor = element("div", { className: "cursor" });
  #values;

  /**
   * @param {import("./types.js").Chart} chart
   * @param {(position: number) => void} seek
   */
  constructor(chart, seek) {
    this.#chart = chart;
    this.#values = chart.lines.map(() => element("b"));
    const area = element("div", { className: "plot" }, plot(chart), this.#cursor);
    area.onpointerdown = area.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const { left, width } = area.getBoundingClientRect();
      seek(chart.first + ((event.clientX - left) / width) * (chart.last - chart.first));
    };
    /** @type {(name: string, ticks: string[]) => HTMLElement} */
    const axis = (name, ticks) =>
      element("div", { className: `${name} dim` }, ...ticks.map((t) => element("span", {}, t)));
    const heights = [chart.high, chart.low].map((value) => numberText(value, 3));
    const entries = chart.lines.map(({ colour, label }, at) =>
      element(
        "span",
        {},
        swatch(colour),
        element("span", { className: "dim" }, label),
        this.#values[at],
      ),
    );
    this.element = element(
      "div",
      { className: "chart" },
      element("div", { className: "label", title: chart.name }, chart.name),
      axis("y", heights),
      area,
      axis("x", chart.ticks),
      element("div", { className: "key" }, ...entries),
    );
  }

  /** @param {number} position */
  show(position) {
    const share = Math.max(0, Math.min(across(this.#chart, position), 1));
    this.#cursor.style.transform = `translateX(${100 * share}%)`;
    this.#chart.lines.forEach(({ positions, values, end }, at) => {
      const value = position < end ? (values[latestAt(positions, position)] ?? null) : null;
      this.#values[at].textContent = value === null ? "–" : numberText(value, 5);
    });
  }
}
