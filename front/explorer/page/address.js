// The page's whole state, which lives after the # of its address.

/**
 * @typedef {"sql" | "partial" | "facets" | "stream" | "at" | "view" | "x" | "y" | "clip" | "row"
 *   | "step" | "streams"} Key
 * @typedef {Partial<Record<Key, string | number | null>>} Changes null removes a key
 */

/** @param {Key} key */
export function read(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key);
}

/**
 * A value that is kept as JSON. An address that was cut short gives null.
 * @param {Key} key
 */
export function readJson(key) {
  try {
    return JSON.parse(read(key) ?? "null");
  } catch {
    return null;
  }
}

/** @param {Changes} changes */
export function addressWith(changes) {
  const values = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) values.delete(key);
    else values.set(key, String(value));
  }
  return `#${values}`;
}

/**
 * Goes to a new state, from which Back returns. The page follows the `hashchange` event.
 * @param {Changes} changes
 */
export function go(changes) {
  location.hash = addressWith(changes);
}

/**
 * Notes what the page already shows, such as how far it has scrolled.
 * @param {Changes} changes
 */
export function note(changes) {
  history.replaceState(null, "", addressWith(changes));
}

/** The changes that leave a clip's page. */
export const NO_CLIP = { clip: null, row: null, step: null, streams: null };

/**
 * A single frame opens its whole clip, at that frame.
 * @param {import("./types.js").Item} item
 * @param {number | null} row its place among the results
 */
export function toItem(item, row) {
  const { frame = null, ...played } = item;
  return { clip: JSON.stringify(played), step: frame, row };
}
