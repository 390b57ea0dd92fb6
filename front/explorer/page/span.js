// A span of frames that the user marks on the open clip.

export class Span {
  #played;
  #length;
  #player;
  /** @type {number[] | null} The first and last step. */
  #ends = null;
  /** @type {HTMLElement | null} */
  #band = null;

  /**
   * @param {import("./types.js").Item} played
   * @param {number} length in frames
   * @param {import("./player/player.js").Player} player
   */
  constructor(played, length, player) {
    this.#played = played;
    this.#length = length;
    this.#player = player;
  }

  /** @returns {import("./types.js").Item | null} */
  get item() {
    if (!this.#ends) return null;
    const { start = 0, step = 1 } = this.#played;
    const [first, last] = this.#ends.map((at) => start + step * at);
    return { ...this.#played, start: first, stop: last + Math.sign(step), step };
  }

  /**
   * Puts one end at the player's step. The other stays, unless it is then on the wrong side.
   * @param {"first" | "last"} end
   */
  mark(end) {
    const at = Math.min(this.#player.step, this.#length - 1);
    const [first, last] = this.#ends ?? [0, this.#length - 1];
    this.clear();
    if (end === "first") this.#ends = [at, last < at ? this.#length - 1 : last];
    else this.#ends = [first > at ? 0 : first, at];
    this.#band = this.#player.mark(this.#ends[0], this.#ends[1], "span");
  }

  clear() {
    this.#band?.remove();
    this.#ends = null;
  }
}
