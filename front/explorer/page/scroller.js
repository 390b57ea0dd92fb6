// Scrolling through any height. A browser's elements are at most some million pixels high, so past
// that, the scrollbar stands for a share of the whole, and small moves still go pixel by pixel.

import { element } from "./player/elements.js";

const MOST_PX = 4_000_000;
/** Within this distance of either end, the scrollbar is to scale. */
const END_PX = 20_000;

export class Scroller {
  /** How far down the whole height the view begins. */
  position = 0;
  /** What scrolls. Things in it are placed at their own height less `offset`. */
  sheet = element("div", { className: "sheet" });
  #box;
  #onMove;
  #height = 0;
  #top = 0;

  /**
   * @param {HTMLElement} box
   * @param {() => void} onMove
   */
  constructor(box, onMove) {
    this.#box = box;
    this.#onMove = onMove;
    box.append(this.sheet);
    box.addEventListener("scroll", () => this.#follow());
    box.addEventListener("scrollend", () => this.offset && this.moveTo(this.position));
  }

  get offset() {
    return this.position - this.#top;
  }

  /** @param {number} height */
  setHeight(height) {
    this.#height = height;
    this.sheet.style.height = `${Math.min(height, MOST_PX)}px`;
  }

  /** @param {number} position */
  moveTo(position) {
    const [real, whole] = this.#lengths();
    this.position = Math.max(0, Math.min(position, whole));
    this.#box.scrollTop = rescaled(this.position, whole, real);
    this.#top = this.#box.scrollTop;
    if (real === whole) this.position = this.#top;
    this.#onMove();
  }

  #follow() {
    const [real, whole] = this.#lengths();
    const top = this.#box.scrollTop;
    const move = top - this.#top;
    const isStep = Math.abs(move) <= this.#box.clientHeight && top > 0 && top < real - 1;
    if (move) this.position = isStep ? this.position + move : rescaled(top, real, whole);
    this.#top = top;
    this.#onMove();
  }

  /** How far the scrollbar, and the view, can move. */
  #lengths() {
    const heights = [Math.min(this.#height, MOST_PX), this.#height];
    return heights.map((height) => Math.max(0, height - this.#box.clientHeight));
  }
}

/**
 * A place along one length as the same place along another.
 * @param {number} place
 * @param {number} from
 * @param {number} to
 */
function rescaled(place, from, to) {
  if (from === to || place < END_PX) return place;
  if (from - place < END_PX) return to - (from - place);
  return END_PX + ((place - END_PX) * (to - 2 * END_PX)) / (from - 2 * END_PX);
}
