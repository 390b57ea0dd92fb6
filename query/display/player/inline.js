// Starts the players in a notebook or a saved page. A custom element runs whenever and wherever a
// notebook attaches its output.

import { Player } from "./player.js";

class InlinePlayer extends HTMLElement {
  connectedCallback() {
    if (this.childElementCount) return;
    const player = new Player(JSON.parse(this.dataset.scene ?? ""));
    this.append(player.element);
    this.parentElement?.querySelector("details")?.removeAttribute("open");
    // JupyterLab would take the keys for its own shortcuts, and the focus with them.
    this.dataset.lmSuppressShortcuts = "true";
    const listener = document.body.classList.contains("cliplake-page") ? document.body : this;
    listener.addEventListener("keydown", (event) => {
      player.handleKey(event);
      if (event.defaultPrevented) event.stopPropagation();
    });
  }
}

if (!customElements.get("cliplake-player")) customElements.define("cliplake-player", InlinePlayer);
