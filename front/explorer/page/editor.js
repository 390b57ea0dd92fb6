// The SQL, with its errors below it and the tables at hand.

import { button, byId, messageOf } from "./parts.js";
import { element } from "./player/elements.js";
import { ask, Refusal } from "./server.js";

const PATIENCE_MS = 400;
const EXAMPLES = {
  "Whole families": "select family_id from families\nwhere n_clips > 1",
  "Single frames": "select sample_id, frame from frames\nwhere frame % 10 = 0",
  Ranges: "select sample_id, 0 as start, least(n_frames, 16) as stop from clips",
  Shuffled: "select sample_id from clips\norder by hash(sample_id)",
};

export class Editor {
  #text = byId("textarea", "sql");
  #run = byId("button", "run");
  #cancel = byId("button", "cancel");
  #error = byId("div", "error");
  #schema = byId("div", "schema");
  #onRun;
  #shown = "";
  #timer = 0;

  /**
   * @param {(sql: string, partial: boolean) => void} onRun
   * @param {() => void} onCancel
   */
  constructor(onRun, onCancel) {
    this.#onRun = onRun;
    this.#run.onclick = () => onRun(this.#text.value, false);
    this.#cancel.onclick = onCancel;
    this.#text.oninput = () => this.#fit();
    this.#text.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.shiftKey)) {
        event.preventDefault();
        onRun(this.#text.value, false);
      }
    };
    const tables = byId("button", "tables");
    tables.onclick = () => {
      this.#schema.hidden = !this.#schema.hidden;
      tables.ariaExpanded = String(!this.#schema.hidden);
      if (!this.#schema.hidden) this.#listTables().catch((error) => this.fail(error));
    };
    addEventListener("resize", () => this.#fit());
  }

  /** What was typed and has not been run, or null. */
  get draft() {
    return this.#text.value === this.#shown ? null : this.#text.value;
  }

  /** @param {string} sql */
  show(sql) {
    this.#text.value = sql;
    this.#shown = this.#text.value;
    this.#error.hidden = true;
    this.#fit();
  }

  /** @param {boolean} isBusy a quick query comes and goes with no flicker */
  setBusy(isBusy) {
    /** @param {boolean} isSlow */
    const mark = (isSlow) => {
      this.#cancel.hidden = !isSlow;
      document.body.classList.toggle("slow", isSlow);
    };
    clearTimeout(this.#timer);
    document.body.ariaBusy = String(isBusy);
    if (isBusy) this.#timer = setTimeout(mark, PATIENCE_MS, true);
    else mark(false);
  }

  /** @param {unknown} error */
  fail(error) {
    this.#error.replaceChildren(element("pre", {}, messageOf(error)));
    if (error instanceof Refusal && error.isUnfetched) {
      const runPartly = () => this.#onRun(this.#text.value, true);
      this.#error.append(button("Query only what is fetched", runPartly));
    }
    this.#error.hidden = this.#run.hidden = false;
  }

  #fit() {
    this.#run.hidden = this.draft === null;
    this.#text.style.height = "0";
    this.#text.style.height = `${this.#text.scrollHeight}px`;
  }

  async #listTables() {
    /** @type {Record<string, string[][]>} */
    const schema = await ask("schema");
    const tables = Object.entries(schema).map(([table, columns]) => {
      const rows = columns.map(([name, type, sql]) =>
        element(
          "button",
          { type: "button", title: type, onclick: () => this.#insert(sql) },
          element("span", {}, name),
          element("span", { className: "dim" }, type.toLowerCase()),
        ),
      );
      return element("div", { className: "table" }, element("h3", {}, table), ...rows);
    });
    const examples = Object.entries(EXAMPLES).map(([name, sql]) =>
      button(name, () => this.#onRun(sql, false), "chip"),
    );
    this.#schema.replaceChildren(
      element("p", {}, element("span", { className: "dim" }, "Try"), ...examples),
      element("div", { className: "tables" }, ...tables),
    );
  }

  /** @param {string} text */
  #insert(text) {
    const { selectionStart, selectionEnd } = this.#text;
    this.#text.setRangeText(text, selectionStart, selectionEnd, "end");
    this.#text.focus();
    this.#fit();
  }
}
