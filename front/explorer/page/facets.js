// The sidebar: each facet's values, with how many clips and families have them.

import { histogram } from "./histogram.js";
import { button, byId, fillSelect, grouped } from "./parts.js";
import { element } from "./player/elements.js";

const USUAL_ROWS = 8;

export class Facets {
  #root = byId("div", "facets");
  /** @type {Set<string>} */
  #unfolded = new Set();
  #onFilter;
  #onAdd;

  /**
   * @param {(filter: import("./types.js").Filter) => void} onFilter
   * @param {(column: string) => void} onAdd
   */
  constructor(onFilter, onAdd) {
    this.#onFilter = onFilter;
    this.#onAdd = onAdd;
  }

  /** @param {import("./types.js").Result} result */
  show(result) {
    const focused = document.activeElement?.getAttribute("data-key");
    const shown = result.facets.map((facet) => facet.name);
    const adder = element("select", { ariaLabel: "Add a filter" });
    const others = result.columns.filter((name) => !shown.includes(name));
    fillSelect(adder, ["", ...others], "", "Add a filter…");
    adder.onchange = () => this.#onAdd(adder.value);
    const heads = ["", "clips", "families"].map((text) => element("span", {}, text));
    this.#root.replaceChildren(
      element("div", { className: "heads dim", hidden: !shown.length }, ...heads),
      ...result.facets.map((facet) => this.#facet(facet, () => this.show(result))),
      adder,
    );
    if (focused) {
      const again = this.#root.querySelector(`[data-key="${CSS.escape(focused)}"]`);
      if (again instanceof HTMLElement) again.focus({ preventScroll: true });
    }
  }

  /**
   * @param {import("./types.js").Facet} facet
   * @param {() => void} redraw
   */
  #facet(facet, redraw) {
    const { name, labels, chosen, isFiltered } = facet;
    /** @param {number[]} codes */
    const choose = (codes) => this.#onFilter({ facet: name, codes });
    const clear = isFiltered ? button("Clear", () => choose([]), "link") : null;
    const heading = element("h3", {}, element("span", { title: name }, name), clear);
    const section = element("section", { className: "facet", ariaLabel: name }, heading);
    if (facet.edges) {
      section.append(histogram(facet, facet.edges, choose));
      return section;
    }
    const most = Math.max(...facet.clips, 1);
    const rows = this.#unfolded.has(name) ? Infinity : USUAL_ROWS;
    const codes = [...labels.keys()].filter((code) => code < rows || chosen.includes(code));
    section.append(...codes.map((code) => this.#value(facet, code, most)));
    if (codes.length < labels.length) {
      const unfold = () => {
        this.#unfolded.add(name);
        redraw();
      };
      section.append(button(`${labels.length - codes.length} more`, unfold, "link"));
    }
    return section;
  }

  /**
   * @param {import("./types.js").Facet} facet
   * @param {number} code
   * @param {number} most the count that fills a row
   */
  #value({ name, labels, clips, families, chosen }, code, most) {
    const box = element("input", {
      type: "checkbox",
      checked: chosen.includes(code),
      ariaLabel: labels[code],
      onchange: () => this.#onFilter({ facet: name, codes: [code], toggles: true }),
      "data-key": `${name} ${code}`,
    });
    const row = element(
      "label",
      { className: clips[code] ? "value" : "value none", title: labels[code] },
      element("span", {}, box, labels[code]),
      element("span", { className: "clips" }, grouped(clips[code])),
      element("span", { className: "families dim" }, grouped(families[code])),
    );
    row.style.setProperty("--share", `${(100 * clips[code]) / most}%`);
    return row;
  }
}
