// Finding what belongs to a moment.

/**
 * The index of the last position that is not after this one, or -1.
 * @param {number[]} positions in ascending order
 * @param {number} position
 */
export function latestAt(positions, position) {
  let [low, high] = [0, positions.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (positions[middle] <= position) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Turns the time between animation frames into whole steps. */
export class Clock {
  /** @type {number | null} */
  #last = null;
  #owed = 0;

  /**
   * @param {number} now in milliseconds
   * @param {number} stepsPerSecond
   */
  stepsSince(now, stepsPerSecond) {
    // A hidden tab gets no animation frames, and goes on from where it was.
    const seconds = Math.min((now - (this.#last ?? now)) / 1000, 0.25);
    this.#last = now;
    this.#owed += seconds * stepsPerSecond;
    const steps = Math.floor(this.#owed);
    this.#owed -= steps;
    return steps;
  }
}
