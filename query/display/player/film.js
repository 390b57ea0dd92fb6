// A reel of pictures on a canvas. Only the pages around the current picture are kept decoded.

const BLOCK_PX = 16;
const MOST_FILES = 24;

/** @param {number} size */
const padded = (size) => Math.ceil(size / BLOCK_PX) * BLOCK_PX;

export class Film {
  canvas = document.createElement("canvas");
  /** Why a page could not be loaded, or "". */
  error = "";
  #reel;
  #onLoad;
  #stop = new AbortController();
  /** @type {Map<number, Promise<Blob>>} */
  #files = new Map();
  /** @type {Map<number, ImageBitmap | null>} A page is null while it loads. */
  #pages = new Map();
  #drawn = -1;

  /**
   * @param {import("./types.js").Reel} reel
   * @param {() => void} onLoad called when a page has come, or has failed
   */
  constructor(reel, onLoad) {
    this.#reel = reel;
    this.#onLoad = onLoad;
    this.canvas.width = reel.width;
    this.canvas.height = reel.height;
  }

  /**
   * Draws a picture, or nothing for -1. False means that its page has yet to come.
   * @param {number} tile
   * @param {number[]} neighbours the pages to have ready, counted from the picture's own
   */
  draw(tile, neighbours) {
    const { width, height, perPage } = this.#reel;
    const page = Math.floor(Math.max(tile, 0) / perPage);
    const pixels = this.#pages.get(page);
    // A picture that is awaited goes before those that may be wanted next.
    this.#keep(page, pixels ? neighbours : []);
    if (tile === this.#drawn) return true;
    const context = this.canvas.getContext("2d");
    if (tile < 0) context?.clearRect(0, 0, width, height);
    else if (!pixels) return this.error !== "";
    else {
      const columns = pixels.width / padded(width);
      const x = ((tile % perPage) % columns) * padded(width);
      const y = Math.floor((tile % perPage) / columns) * padded(height);
      context?.drawImage(pixels, x, y, width, height, 0, 0, width, height);
    }
    this.#drawn = tile;
    return true;
  }

  /** Gives up its requests and its memory. */
  close() {
    this.#stop.abort();
    for (const pixels of this.#pages.values()) pixels?.close();
    this.#pages.clear();
    this.#files.clear();
    this.canvas.width = 0; // frees its pixels now, and not at the next garbage collection
  }

  /**
   * @param {number} page
   * @param {number[]} neighbours
   */
  #keep(page, neighbours) {
    const count = Math.ceil(this.#reel.count / this.#reel.perPage);
    const wanted = [0, ...neighbours].map((offset) => (page + offset + count) % count);
    for (const [number, pixels] of this.#pages) {
      if (!wanted.includes(number)) {
        pixels?.close();
        this.#pages.delete(number);
      }
    }
    for (const number of wanted) {
      if (!this.#pages.has(number)) this.#decode(number, number === page ? "high" : "low");
    }
  }

  /**
   * @param {number} page
   * @param {RequestPriority} priority
   */
  async #decode(page, priority) {
    this.#pages.set(page, null);
    try {
      const pixels = await createImageBitmap(await this.#file(page, priority));
      if (this.#pages.get(page) !== null) return pixels.close();
      this.#pages.set(page, pixels);
    } catch (error) {
      if (this.#stop.signal.aborted) return;
      this.error = error instanceof Error ? error.message : String(error);
    }
    this.#onLoad();
  }

  /**
   * @param {number} page
   * @param {RequestPriority} priority
   */
  #file(page, priority) {
    const file = this.#files.get(page) ?? this.#download(page, priority);
    this.#files.set(page, file);
    const [oldest] = this.#files.keys();
    if (this.#files.size > MOST_FILES) this.#files.delete(oldest);
    return file;
  }

  /**
   * @param {number} page
   * @param {RequestPriority} priority
   */
  async #download(page, priority) {
    const { address } = this.#reel;
    if (address.startsWith("data:")) {
      // Some notebooks forbid their outputs to fetch, even a data address.
      const text = atob(address.slice(address.indexOf(",") + 1));
      const bytes = new Uint8Array(text.length);
      for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
      return new Blob([bytes]);
    }
    const response = await fetch(address + page, { priority, signal: this.#stop.signal });
    if (!response.ok) throw new Error((await response.json()).error);
    return response.blob();
  }
}
