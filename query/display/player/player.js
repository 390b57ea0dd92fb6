// The player: every panel and chart of a scene at one moment, under one set of controls.

import { ChartView } from "./chart.js";
import { element, icon, isTyping } from "./elements.js";
import { PanelView } from "./panel.js";
import { Clock, latestAt } from "./timeline.js";

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4];

export class Player {
  step = 0;
  /** Called after each step, and when playing stops. */
  onChange = () => {};
  #track = element("div", { className: "track" });
  #scene;
  /** @type {PanelView[]} */
  #panels = [];
  /** @type {ChartView[]} */
  #charts = [];
  #toggle = element("button", { type: "button", className: "toggle" });
  #counter = element("span", { className: "counter" });
  #scrubber;
  #speed;
  /** @type {number | null} */
  #animation = null;
  #isReady = false;

  /**
   * @param {import("./types.js").Scene} scene
   * @param {import("./types.js").Probe} [probe]
   */
  constructor(scene, probe) {
    this.#scene = scene;
    // Without autocomplete, Back does not restore a value that the pictures know nothing of.
    const range = { type: "range", max: scene.steps.length - 1, autocomplete: "off" };
    this.#scrubber = element("input", { ...range, ariaLabel: "Frame" });
    this.#scrubber.oninput = () => this.seek(this.#scrubber.valueAsNumber);
    const speeds = SPEEDS.map((speed) => element("option", { value: speed }, `${speed}×`));
    this.#speed = element("select", { ariaLabel: "Speed", value: 1 }, ...speeds);
    this.#toggle.onclick = () => this.toggle();
    const groups = scene.groups.map((group) => this.#group(group, probe));
    this.element = element(
      "div",
      { className: "player", tabIndex: 0 },
      scene.steps.length > 1 ? this.#controls() : null,
      element("div", { className: "groups" }, ...groups),
      element("p", { className: "caption dim" }, scene.caption),
    );
    this.pause();
    this.#draw();
  }

  get isPlaying() {
    return this.#animation !== null;
  }

  /** @param {number} step */
  seek(step) {
    this.step = Math.max(0, Math.min(step, this.#scene.steps.length - 1));
    this.#draw();
    this.pause();
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  play() {
    const { steps, stepsPerSecond } = this.#scene;
    const clock = new Clock();
    /** @param {number} now */
    const tick = (now) => {
      if (!this.element.isConnected) return this.pause();
      const count = clock.stepsSince(now, stepsPerSecond * Number(this.#speed.value));
      if (count && this.#isReady) {
        this.step = (this.step + count) % steps.length;
        this.#draw();
        this.onChange();
      }
      this.#animation = requestAnimationFrame(tick);
    };
    this.#animation ??= requestAnimationFrame(tick);
    this.#setToggle("Pause", "pause");
  }

  pause() {
    cancelAnimationFrame(this.#animation ?? 0);
    this.#animation = null;
    this.#setToggle("Play", "play");
    this.onChange();
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    const jump = event.shiftKey ? 10 : 1;
    const isOnControl = event.target instanceof Element && event.target.matches("button, summary");
    if (isTyping(event)) return;
    if (event.key === " " && !isOnControl) this.toggle();
    else if (event.key === "ArrowLeft") this.seek(this.step - jump);
    else if (event.key === "ArrowRight") this.seek(this.step + jump);
    else if (event.key === "Home") this.seek(0);
    else if (event.key === "End") this.seek(Infinity);
    else return;
    event.preventDefault();
  }

  /**
   * Adds a mark under the scrubber, from one step to another.
   * @param {number} first
   * @param {number} last
   * @param {string} className
   */
  mark(first, last, className) {
    const share = 100 / Math.max(1, this.#scene.steps.length - 1);
    const mark = element("div", { className });
    Object.assign(mark.style, { left: `${first * share}%`, width: `${(last - first) * share}%` });
    return this.#track.appendChild(mark);
  }

  close() {
    this.onChange = () => {};
    this.pause();
    for (const panel of this.#panels) panel.close();
  }

  #controls() {
    /** @type {(name: "previous" | "next", label: string, by: number) => HTMLElement} */
    const stepper = (name, label, by) => {
      const onclick = () => this.seek(this.step + by);
      const title = `${label} (${by < 0 ? "←" : "→"})`;
      return element("button", { type: "button", ariaLabel: label, title, onclick }, icon(name));
    };
    const longest = `${this.#scene.steps.at(-1)} / ${this.#scene.steps.at(-1)}`;
    this.#counter.style.minWidth = `${longest.length - 1}ch`;
    return element(
      "div",
      { className: "controls" },
      this.#toggle,
      stepper("previous", "Step back", -1),
      stepper("next", "Step forward", 1),
      element("div", { className: "scrubber" }, this.#scrubber, this.#track),
      this.#counter,
      this.#speed,
    );
  }

  /**
   * @param {import("./types.js").Group} group
   * @param {import("./types.js").Probe} [probe]
   */
  #group({ title, detail, panels, charts }, probe) {
    /** @param {number} position */
    const seek = (position) => this.seek(latestAt(this.#scene.steps, position + 0.5));
    const screens = panels.map((panel) => new PanelView(panel, () => this.#draw(), probe));
    const curves = charts.map((chart) => new ChartView(chart, seek));
    this.#panels.push(...screens);
    this.#charts.push(...curves);
    return element(
      "div",
      { className: "group" },
      title ? element("div", { className: "name" }, title) : null,
      detail ? element("div", { className: "detail dim" }, detail) : null,
      element(
        "div",
        { className: "views" },
        element("div", { className: "panels" }, ...screens.map((view) => view.element)),
        element("div", { className: "charts" }, ...curves.map((view) => view.element)),
      ),
    );
  }

  /**
   * @param {string} label
   * @param {"play" | "pause"} name
   */
  #setToggle(label, name) {
    Object.assign(this.#toggle, { ariaLabel: label, title: `${label} (space)` });
    this.#toggle.replaceChildren(icon(name));
  }

  #draw() {
    const { steps } = this.#scene;
    const position = steps[this.step];
    this.#isReady = this.#panels.map((panel) => panel.show(position)).every(Boolean);
    for (const chart of this.#charts) chart.show(position);
    this.#scrubber.value = String(this.step);
    this.#counter.textContent = `${position} / ${steps.at(-1)}`;
    this.element.ariaBusy = String(!this.#isReady);
  }
}
