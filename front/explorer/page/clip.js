// The page of one clip or range: the player, and around it what else is known.

import { addressWith, go, NO_CLIP, note, read, readJson, toItem } from "./address.js";
import { Card, playback } from "./card.js";
import { fieldList, rowTable } from "./details.js";
import { button, byId, counted, framesText, grouped, messageOf, toast } from "./parts.js";
import { element } from "./player/elements.js";
import { Player } from "./player/player.js";
import { chosenStream } from "./results.js";
import { ask, isCancelled, Latest } from "./server.js";

// As views.css lays the page out.
const [WIDE_PX, DETAILS_PX, MARGINS_PX, GAP_PX] = [1000, 364, 44, 6];

/** @type {import("./player/types.js").Probe} */
async function probe({ reel }, tile, x, y) {
  const address = reel.address.replace("api/pictures", "pixel");
  const pixel = await ask(`${address}0&tile=${tile}&x=${x}&y=${y}`);
  return `y ${pixel.y}, x ${pixel.x}: ${pixel.values.join(", ")}`;
}

export class ClipPage {
  /** @type {Player | null} */
  player = null;
  #root = byId("section", "clip");
  #request = new Latest();
  /** @type {Card[]} */
  #cards = [];
  #shown = "";

  constructor() {
    addEventListener("keydown", (event) => {
      const isInDialog =
        event.target instanceof Element && event.target.closest("dialog, textarea");
      if (this.#root.hidden || isInDialog) return;
      if (event.key === "Escape") go(NO_CLIP);
      else this.player?.handleKey(event);
    });
  }

  /**
   * @param {import("./types.js").LakeInfo} lake
   * @param {import("./types.js").Query} query
   * @param {number} count of the query's results
   * @param {import("./types.js").Item} item
   * @returns {Promise<number>} the item's length, or 0 if there is nothing new to see
   */
  async show(lake, query, count, item) {
    const request = { item, streams: readJson("streams"), stream: chosenStream(lake).name };
    const key = JSON.stringify([request, lake.snapshot, read("row")]);
    if (key === this.#shown) {
      this.player?.seek(Number(read("step")) || 0);
      return 0;
    }
    this.#root.hidden = false;
    try {
      /** @type {import("./types.js").ClipData} */
      const data = await this.#request.ask("clip", request);
      this.#close();
      this.#shown = key;
      this.#root.replaceChildren(heading(item, query, count), this.#body(item, data, lake));
      return data.length;
    } catch (error) {
      if (isCancelled(error)) return 0;
      this.#close();
      const notice = element("p", { className: "notice" }, messageOf(error));
      this.#root.replaceChildren(heading(item, query, count), notice);
      return 0;
    }
  }

  hide() {
    this.#request.cancel();
    this.#close();
    this.#root.hidden = true;
    this.#root.replaceChildren();
  }

  #close() {
    this.player?.close();
    this.player = null;
    for (const card of this.#cards) card.close();
    this.#shown = "";
  }

  /**
   * @param {import("./types.js").Item} item
   * @param {import("./types.js").ClipData} data
   * @param {import("./types.js").LakeInfo} lake
   */
  #body(item, data, lake) {
    const player = this.#play(data.scene);
    const { id, total, cards } = data.family;
    this.#cards = cards.map((card) => new Card(card, null));
    for (const card of this.#cards) card.open();
    const family = element("div", { className: "family" }, ...this.#cards.map((c) => c.element));
    family.style.setProperty("--aspect", String(chosenStream(lake).aspect));
    const share = cards.length < total ? `${cards.length} of ` : "";
    const familyTitle = `${share}${counted(total, "other variants")} in family ${id}`;
    const how = lake.canEdit ? "Fetch, below, gets them." : "Start with --edit to fetch them here.";
    const unfetched = `Not fetched: ${data.unfetched.join(", ")}. ${how}`;
    const watched = element(
      "div",
      { className: "watched" },
      streamChoices(data.streams),
      data.unfetched.length ? element("p", { className: "notice dim" }, unfetched) : null,
      data.streams.length ? player.element : null,
      storedRanges(item, data.ranges),
      total ? element("h3", {}, familyTitle) : null,
      family,
    );
    const tables = data.tables.filter((table) => table.total);
    const details = element(
      "div",
      { className: "details" },
      ...tables.map((table) => rowTable(table, item, data.length, player)),
      fieldList(data.fields),
    );
    return element("div", { className: "body" }, watched, details);
  }

  /** @param {import("./player/types.js").Scene} scene */
  #play(scene) {
    const { panels } = scene.groups[0];
    // The more pictures there are, the smaller, so that the curves stay near.
    const room = this.#root.clientWidth - (innerWidth > WIDE_PX ? DETAILS_PX : 0) - MARGINS_PX;
    const across =
      room < 600 ? Math.min(panels.length, 2) : Math.min(Math.max(panels.length, 2), 6);
    const side = Math.min(Math.floor(room / across) - GAP_PX, 560);
    for (const panel of panels) {
      const { width, height } = panel.reel;
      panel.drawnWidth = Math.round(side * Math.min(1, width / height));
    }
    const player = new Player(scene, probe);
    this.player = player;
    player.seek(Number(read("step")) || 0);
    if (read("step") === null && !playback.isPaused) player.play();
    let timer = 0;
    // Browsers limit how often the address may change.
    player.onChange = () => {
      clearTimeout(timer);
      const noteStep = () => this.player === player && note({ step: player.step });
      if (!player.isPlaying) timer = setTimeout(noteStep, 150);
    };
    return player;
  }
}

/**
 * @param {import("./types.js").Item} item
 * @param {import("./types.js").Query} query
 * @param {number} count
 */
function heading(item, query, count) {
  const back = button("← Results", () => go(NO_CLIP), "quiet");
  const bar = element("div", { className: "toolbar" }, back, element("h2", {}, item.sample_id));
  if (item.start !== undefined) {
    const whole = { sample_id: item.sample_id, frame: Math.max(item.start, 0) };
    const href = addressWith({ ...toItem(whole, null), row: read("row") });
    bar.append(framesText(item), element("a", { href }, "Whole clip"));
  }
  if (read("row") === null) return bar;
  const row = Number(read("row"));
  /** @type {(text: string, first: number) => HTMLElement} */
  const neighbour = (text, first) => {
    const visit = () =>
      ask("cards", { ...query, first, count: 1 }).then(
        ([card]) => go(toItem(card.item, first)),
        (error) => toast(messageOf(error)),
      );
    return Object.assign(button(text, visit), { disabled: first < 0 || first >= count });
  };
  const place = element("span", { className: "dim" }, `${grouped(row + 1)} of ${grouped(count)}`);
  const steps = [place, neighbour("Previous", row - 1), neighbour("Next", row + 1)];
  bar.append(element("span", { className: "tools" }, ...steps));
  return bar;
}

/** @param {import("./types.js").ClipData["streams"]} streams */
function streamChoices(streams) {
  const chips = streams.map(({ name, isShown }) => {
    const shown = streams.filter((other) => (other.name === name ? !isShown : other.isShown));
    const names = JSON.stringify(shown.map((other) => other.name));
    const chip = button(name, () => go({ streams: names }), "chip");
    return Object.assign(chip, { ariaPressed: String(isShown) });
  });
  return element("p", { className: "chips" }, ...chips);
}

/**
 * @param {import("./types.js").Item} item
 * @param {import("./types.js").ClipData["ranges"]} ranges
 */
function storedRanges({ sample_id }, ranges) {
  const links = ranges.map(({ streams, ...frames }) => {
    const range = { sample_id, ...frames };
    const href = addressWith({ ...NO_CLIP, ...toItem(range, null) });
    return element("a", { href }, `${streams} on ${framesText(range)}`);
  });
  return element("p", { className: "chips" }, ...links);
}
