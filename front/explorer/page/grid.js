// The grid of results. Only the cards in view exist, however many results there are.

import { Card } from "./card.js";
import { byId, messageOf } from "./parts.js";
import { element } from "./player/elements.js";
import { Scroller } from "./scroller.js";
import { ask, isCancelled } from "./server.js";

const CARD_PX = 176;
const GAP_PX = 12;
const TEXT_PX = 54;
const BATCH = 24;
/** Cards that only flash past are never asked for. */
const SETTLE_MS = 80;

/**
 * @typedef {object} Listing
 * @property {object} request what the server needs to make the cards
 * @property {number} count
 * @property {number} aspect of the pictures
 */

export class Grid {
  /** @type {(first: number) => void} Called when scrolling stops, with the first row in view. */
  onSettle = () => {};
  /** @type {(item: import("./types.js").Item) => HTMLElement | null} */
  pickerOf = () => null;
  #box = byId("div", "grid");
  #scroller = new Scroller(this.#box, () => this.#draw());
  #notice = element("p", { className: "notice dim" });
  /** @type {Listing | null} */
  #listing = null;
  /** @type {Map<number, Card>} */
  #cards = new Map();
  /** @type {Map<number, import("./types.js").CardData[]>} A batch is empty while it loads. */
  #batches = new Map();
  #stop = new AbortController();
  #columns = 1;
  #width = CARD_PX;
  #rowHeight = CARD_PX;
  #timer = 0;

  constructor() {
    this.#box.prepend(this.#notice);
    new ResizeObserver(() => this.#listing && this.#arrange(this.#first)).observe(this.#box);
  }

  /**
   * @param {Listing} listing
   * @param {number} first the result to scroll to
   */
  show(listing, first) {
    if (JSON.stringify(listing) === JSON.stringify(this.#listing)) return;
    this.clear();
    this.#listing = listing;
    this.#notice.textContent = listing.count ? "" : "Nothing matches. Clear a filter, or go back.";
    this.#arrange(first);
    this.#settle();
  }

  clear() {
    clearTimeout(this.#timer);
    this.#stop.abort();
    this.#stop = new AbortController();
    this.#listing = null;
    this.#batches.clear();
    for (const card of this.#cards.values()) card.close();
    this.#cards.clear();
    this.#scroller.sheet.replaceChildren();
  }

  get #first() {
    return Math.round(this.#scroller.position / this.#rowHeight) * this.#columns;
  }

  /** The results in view, from the first to the one after the last. */
  get #inView() {
    const { position } = this.#scroller;
    const top = Math.max(0, Math.floor(position / this.#rowHeight));
    const bottom = Math.ceil((position + this.#box.clientHeight) / this.#rowHeight);
    return [top * this.#columns, Math.min(bottom * this.#columns, this.#listing?.count ?? 0)];
  }

  /** @param {number} first */
  #arrange(first) {
    const { count, aspect } = this.#listing ?? { count: 0, aspect: 1 };
    const room = this.#scroller.sheet.clientWidth + GAP_PX;
    this.#columns = Math.max(2, Math.round(room / (CARD_PX * Math.sqrt(aspect) + GAP_PX)));
    this.#width = Math.floor(room / this.#columns) - GAP_PX;
    this.#rowHeight = Math.round(this.#width / aspect) + TEXT_PX + GAP_PX;
    this.#box.style.setProperty("--width", `${this.#width}px`);
    this.#box.style.setProperty("--aspect", String(aspect));
    this.#scroller.setHeight(Math.ceil(count / this.#columns) * this.#rowHeight);
    this.#scroller.moveTo(Math.floor(first / this.#columns) * this.#rowHeight);
  }

  #draw() {
    if (!this.#listing) return;
    const [first, stop] = this.#inView;
    for (const [row, card] of this.#cards) {
      if (row < first || row >= stop) {
        card.close();
        card.element.remove();
        this.#cards.delete(row);
      }
    }
    for (let row = first; row < stop; row++) {
      const card = this.#cards.get(row) ?? this.#add(row);
      const x = (row % this.#columns) * (this.#width + GAP_PX);
      const y = Math.floor(row / this.#columns) * this.#rowHeight - this.#scroller.offset;
      if (card) Object.assign(card.element.style, { left: `${x}px`, top: `${y}px` });
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#settle();
      this.onSettle(this.#first);
    }, SETTLE_MS);
  }

  /** @param {number} row */
  #add(row) {
    const data = this.#batches.get(Math.floor(row / BATCH))?.[row % BATCH];
    if (!data) return null;
    const card = new Card(data, row);
    card.element.append(this.pickerOf(data.item) ?? "");
    // The cards stay in order, for the Tab key.
    const next = Math.min(...[...this.#cards.keys()].filter((other) => other > row));
    this.#scroller.sheet.insertBefore(card.element, this.#cards.get(next)?.element ?? null);
    this.#cards.set(row, card);
    card.open();
    return card;
  }

  /** Has the batches in view, and one on each side, and no others. */
  #settle() {
    const [first, stop] = this.#inView;
    const [low, high] = [Math.floor(first / BATCH), Math.floor((stop - 1) / BATCH)];
    for (const batch of this.#batches.keys()) {
      if (batch < low - 1 || batch > high + 1) this.#batches.delete(batch);
    }
    for (let batch = low; batch <= high + 1; batch++) this.#load(batch);
    this.#load(low - 1);
  }

  /** @param {number} batch */
  async #load(batch) {
    const first = batch * BATCH;
    if (!this.#listing || this.#batches.has(batch) || first < 0 || first >= this.#listing.count) {
      return;
    }
    this.#batches.set(batch, []);
    try {
      const request = { ...this.#listing.request, first, count: BATCH };
      this.#batches.set(batch, await ask("cards", request, this.#stop.signal));
      this.#draw();
    } catch (error) {
      if (!isCancelled(error)) this.#notice.textContent = messageOf(error);
    }
  }
}
