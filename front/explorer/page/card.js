// One item, playing. One animation loop drives every card that is open.

import { addressWith, toItem } from "./address.js";
import { framesText } from "./parts.js";
import { plot } from "./player/chart.js";
import { element } from "./player/elements.js";
import { Film } from "./player/film.js";
import { Clock } from "./player/timeline.js";

/** @type {Set<Card>} */
const moving = new Set();
export const playback = { isPaused: matchMedia("(prefers-reduced-motion: reduce)").matches };

/** @param {number} now */
function tick(now) {
  // While a query runs, the cards are about to go, and their pictures would slow it down.
  const isMoving = !playback.isPaused && document.body.ariaBusy !== "true";
  if (isMoving) for (const card of moving) card.advance(now);
  requestAnimationFrame(tick);
}
requestAnimationFrame(tick);

export class Card {
  /** @type {Film | null} */
  #film = null;
  #face = element("div", { className: "face" });
  #clock = new Clock();
  #tile = 0;
  #isReady = false;
  #data;

  /**
   * @param {import("./types.js").CardData} data
   * @param {number | null} row its place among the results
   */
  constructor(data, row) {
    const { item, labels, chart, note } = data;
    this.#data = data;
    if (chart) this.#face.append(plot(chart));
    if (note) this.#face.append(element("span", { className: "dim" }, note));
    const frames = framesText(item);
    if (frames) this.#face.append(element("span", { className: "status" }, frames));
    const pairs = labels.map(([name, value]) =>
      element("span", {}, element("span", { className: "dim" }, `${name} `), value),
    );
    const link = element(
      "a",
      { title: [item.sample_id, ...labels.map((pair) => pair.join(" "))].join("\n") },
      this.#face,
      // The end of an id tells clips apart, so it is the start that gives way.
      element("div", { className: "id" }, element("bdi", {}, item.sample_id)),
      element("div", { className: "pairs" }, ...pairs),
    );
    const aim = () => link.setAttribute("href", addressWith(toItem(item, row)));
    link.onpointerdown = link.onclick = aim;
    aim();
    this.element = element("div", { className: "card" }, link);
  }

  /** Loads its pictures and plays them. */
  open() {
    const { reel } = this.#data;
    if (!reel || this.#film) return;
    this.#film = new Film(reel, () => this.#draw());
    this.#film.canvas.classList.toggle("enlarged", Math.max(reel.width, reel.height) < 64);
    this.#face.prepend(this.#film.canvas);
    this.#draw();
    if (reel.count > 1) moving.add(this);
  }

  close() {
    moving.delete(this);
    this.#film?.close();
    this.#film?.canvas.remove();
    this.#film = null;
  }

  /**
   * A card whose pictures are late waits for them.
   * @param {number} now
   */
  advance(now) {
    const steps = this.#clock.stepsSince(now, this.#data.rate ?? 0);
    if (!steps || !this.#isReady) return;
    this.#tile = (this.#tile + steps) % (this.#data.reel?.count ?? 1);
    this.#draw();
  }

  #draw() {
    if (!this.#film) return;
    this.#isReady = this.#film.draw(this.#tile, playback.isPaused ? [] : [1]);
    if (this.#film.error) {
      this.#face.replaceChildren(element("span", { className: "dim" }, this.#film.error));
      this.close();
    }
  }
}
