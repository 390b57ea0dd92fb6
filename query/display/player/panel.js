// One stream's picture, with what it is above it, and where in the clip it is below it.

import { element, swatch } from "./elements.js";
import { Film } from "./film.js";
import { latestAt } from "./timeline.js";

export class PanelView {
  #panel;
  #probe;
  #film;
  #caption = element("div", { className: "at dim" });
  #status = element("span", { className: "status" });
  #reading = element("output", { className: "reading", hidden: true });
  #tile = -1;
  /** @type {number[] | null} */
  #pointer = null;
  #isProbing = false;

  /**
   * @param {import("./types.js").Panel} panel
   * @param {() => void} onLoad
   * @param {import("./types.js").Probe} [probe]
   */
  constructor(panel, onLoad, probe) {
    const { label, detail, colour, reel, drawnWidth } = panel;
    this.#panel = panel;
    this.#probe = probe;
    this.#film = new Film(reel, onLoad);
    const { canvas } = this.#film;
    canvas.classList.toggle("enlarged", drawnWidth >= 2 * reel.width);
    const chip = colour ? swatch(colour) : null;
    this.element = element(
      "div",
      { className: "panel" },
      label ? element("div", { className: "label" }, chip, label) : null,
      detail ? element("div", { className: "detail dim" }, detail) : null,
      element("div", { className: "screen" }, canvas, this.#status, this.#reading),
      this.#caption,
    );
    this.element.style.width = `${drawnWidth}px`;
    if (!probe) return;
    canvas.classList.add("probed");
    canvas.onpointermove = ({ offsetX, offsetY }) => {
      this.#pointer = [offsetX / canvas.clientWidth, offsetY / canvas.clientHeight];
      this.#read();
    };
    canvas.onpointerleave = () => {
      this.#pointer = null;
      this.#reading.hidden = true;
    };
  }

  /**
   * False means that the picture has yet to come.
   * @param {number} position
   */
  show(position) {
    const { positions, captions, end } = this.#panel;
    const tile = latestAt(positions, position);
    const isReady = this.#film.draw(tile, [1, -1]);
    const hasEnded = end !== null && position >= end;
    let status = "";
    if (tile < 0) status = `begins at ${captions[0]}`;
    else if (hasEnded) status = "ended";
    this.#status.textContent = this.#film.error || status;
    this.element.classList.toggle("ended", hasEnded);
    this.element.classList.toggle("loading", !isReady);
    if (isReady && tile !== this.#tile) {
      this.#tile = tile;
      this.#caption.textContent = captions[tile] ?? "";
      this.#read();
    }
    return isReady;
  }

  close() {
    this.#film.close();
  }

  /** Asks for one pixel at a time, and then again if the pointer or the picture has moved on. */
  async #read() {
    const [pointer, tile] = [this.#pointer, this.#tile];
    if (!this.#probe || !pointer || tile < 0 || this.#isProbing) return;
    this.#isProbing = true;
    const text = await this.#probe(this.#panel, tile, pointer[0], pointer[1]).catch(String);
    this.#isProbing = false;
    this.#reading.textContent = text;
    this.#reading.hidden = this.#pointer === null;
    if (pointer !== this.#pointer || tile !== this.#tile) this.#read();
  }
}
