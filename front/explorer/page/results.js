// The results as a grid or a map, under their toolbar.

import { go, note, read } from "./address.js";
import { playback } from "./card.js";
import { Grid } from "./grid.js";
import { coverageMap } from "./map.js";
import { byId, counted, fillSelect, messageOf } from "./parts.js";
import { element, icon } from "./player/elements.js";
import { isCancelled, Latest } from "./server.js";

/** @param {import("./types.js").LakeInfo} lake */
export function chosenStream({ streams }) {
  const chosen = streams.find(({ name }) => name === read("stream"));
  return chosen ?? streams[0] ?? { name: "", aspect: 2 };
}

export class Results {
  grid = new Grid();
  #root = byId("section", "results");
  #map = byId("div", "map");
  #stream = byId("select", "stream");
  #sort = byId("select", "sort");
  #direction = byId("button", "direction");
  #axes = { x: byId("select", "map-x"), y: byId("select", "map-y") };
  #request = new Latest();
  #onChange;

  /** @param {(change: import("./types.js").Change) => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.grid.onSettle = (first) => note({ at: first || null });
    this.#stream.onchange = () => go({ stream: this.#stream.value });
    this.#sort.onchange = () =>
      onChange({ order: { column: this.#sort.value, descending: false } });
    const { x, y } = this.#axes;
    x.onchange = y.onchange = () => go({ x: x.value, y: y.value });
    byId("button", "to-grid").onclick = () => go({ view: null });
    byId("button", "to-map").onclick = () => go({ view: "map" });
    const pause = byId("button", "pause");
    const label = () => {
      pause.ariaLabel = pause.title = playback.isPaused ? "Play all" : "Pause all";
      pause.replaceChildren(icon(playback.isPaused ? "play" : "pause"));
    };
    pause.onclick = () => {
      playback.isPaused = !playback.isPaused;
      label();
    };
    label();
  }

  /**
   * @param {import("./types.js").LakeInfo} lake
   * @param {import("./types.js").Query} query
   * @param {import("./types.js").Result} result
   */
  show(lake, query, result) {
    const isMap = read("view") === "map";
    this.#root.hidden = false;
    byId("div", "grid").hidden = byId("span", "grid-tools").hidden = isMap;
    this.#map.hidden = byId("span", "map-tools").hidden = !isMap;
    byId("button", "to-grid").ariaPressed = String(!isMap);
    byId("button", "to-map").ariaPressed = String(isMap);
    const within = [counted(result.families, "families")];
    if (result.count !== result.clips || result.kind !== "clips") {
      within.unshift(counted(result.clips, "clips"));
    }
    byId("output", "count").replaceChildren(
      element("b", {}, counted(result.count, result.kind)),
      element("span", { className: "dim" }, ` in ${within.join(" of ")}`),
    );
    if (isMap) this.#showMap(query, result);
    else this.#showGrid(lake, query, result);
  }

  hide() {
    this.grid.clear();
    this.#root.hidden = true;
  }

  /**
   * @param {import("./types.js").LakeInfo} lake
   * @param {import("./types.js").Query} query
   * @param {import("./types.js").Result} result
   */
  #showGrid(lake, query, { count, labels, sortable, order }) {
    const { name: stream, aspect } = chosenStream(lake);
    fillSelect(
      this.#stream,
      lake.streams.map(({ name }) => name),
      stream,
    );
    this.#stream.parentElement?.toggleAttribute("hidden", lake.streams.length < 2);
    fillSelect(this.#sort, ["", ...sortable], order?.column ?? "", "as listed");
    this.#direction.hidden = !order;
    if (order) {
      const reversed = { column: order.column, descending: !order.descending };
      this.#direction.textContent = order.descending ? "↓" : "↑";
      this.#direction.ariaLabel = this.#direction.title = order.descending
        ? "Descending"
        : "Ascending";
      this.#direction.onclick = () => this.#onChange({ order: reversed });
    }
    const request = { ...query, stream, labels, snapshot: lake.snapshot };
    this.grid.show({ request, count, aspect }, Number(read("at")) || 0);
  }

  /**
   * @param {import("./types.js").Query} query
   * @param {import("./types.js").Result} result
   */
  async #showMap(query, { facets, columns }) {
    this.grid.clear();
    const choices = [...new Set([...facets.map((facet) => facet.name), ...columns])];
    const names = { y: read("y") ?? choices[0], x: read("x") ?? choices[1] };
    fillSelect(this.#axes.x, choices, names.x);
    fillSelect(this.#axes.y, choices, names.y);
    /** @type {(x: number, y: number) => void} */
    const choose = (x, y) => {
      go({ view: null });
      const filters = [
        { facet: names.y, codes: [y] },
        { facet: names.x, codes: [x] },
      ];
      this.#onChange({ filters });
    };
    try {
      const data = await this.#request.ask("map", { ...query, ...names });
      this.#map.replaceChildren(...coverageMap(data, names, choose));
    } catch (error) {
      if (!isCancelled(error)) this.#map.replaceChildren(messageOf(error));
    }
  }
}
