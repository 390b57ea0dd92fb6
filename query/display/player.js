// A custom element starts each player: it runs whenever and wherever a notebook attaches the output.
if (!customElements.get("cliplake-start")) {
  const BLOCK_PX = 16;
  const padded = (size) => Math.ceil(size / BLOCK_PX) * BLOCK_PX;

  const drawPanel = (panel, step) => {
    const { canvas, sprite, captions, caption } = panel;
    const { width, height } = canvas;
    const frame = Math.min(step, captions.length - 1);
    caption.textContent = captions[frame] + (step > frame && captions[frame] ? " (last)" : "");
    if (!sprite.naturalWidth) return;
    const columns = sprite.naturalWidth / padded(width);
    const x = (frame % columns) * padded(width);
    const y = Math.floor(frame / columns) * padded(height);
    canvas.getContext("2d").drawImage(sprite, x, y, width, height, 0, 0, width, height);
  };

  const start = (root) => {
    const player = root.querySelector(".player");
    const button = player.querySelector("button");
    const scrubber = player.querySelector("input");
    const cursors = player.querySelectorAll(".cursor");
    const panels = Array.from(player.querySelectorAll(".panel"), (element) => ({
      canvas: element.querySelector("canvas"),
      sprite: element.querySelector("img"),
      caption: element.querySelector(".at"),
      captions: JSON.parse(element.dataset.captions),
    }));
    let animation = null;

    const draw = () => {
      const step = scrubber.valueAsNumber;
      panels.forEach((panel) => drawPanel(panel, step));
      const x = step * player.dataset.advance * 400;
      cursors.forEach((cursor) => cursor.setAttribute("transform", `translate(${x})`));
    };
    const pause = () => {
      cancelAnimationFrame(animation);
      animation = null;
      button.textContent = "Play";
    };
    const play = () => {
      const firstStep = scrubber.valueAsNumber;
      let began = null;
      const tick = (now) => {
        if (!root.isConnected) return pause();
        began ??= now;
        const elapsed = Math.floor(((now - began) / 1000) * player.dataset.rate);
        const step = (firstStep + elapsed) % (Number(scrubber.max) + 1);
        if (step !== scrubber.valueAsNumber) {
          scrubber.value = step;
          draw();
        }
        animation = requestAnimationFrame(tick);
      };
      animation = requestAnimationFrame(tick);
      button.textContent = "Pause";
    };

    button.onclick = () => (animation === null ? play() : pause());
    scrubber.oninput = () => {
      pause();
      draw();
    };
    // The notebook would take these keys for its own shortcuts.
    player.onkeydown = (event) => event.stopPropagation();
    for (const panel of panels) panel.sprite.onload = () => drawPanel(panel, scrubber.valueAsNumber);
    player.hidden = false;
    root.querySelector("details").open = false;
    draw();
  };

  customElements.define(
    "cliplake-start",
    class extends HTMLElement {
      connectedCallback() {
        if (!this.isStarted) start(this.parentElement);
        this.isStarted = true;
      }
    },
  );
}
