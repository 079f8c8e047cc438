// The keys. Tab reaches each box; the arrows lead from a box to the next, or else move the graph.

const ARROWS = new Map([["ArrowLeft", [-1, 0]], ["ArrowRight", [1, 0]], ["ArrowUp", [0, -1]], ["ArrowDown", [0, 1]]]);
const STRIDE = 80; // pixels

class Keyboard {
  constructor(viewer) {
    this.viewer = viewer;
    addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const act = this.actionFor(event);
      if (!act) return;
      event.preventDefault();
      act();
    });
  }

  actionFor({ key, shiftKey, target }) {
    const { viewer } = this, { camera, drawing } = viewer;
    if (target === byId("search")) return key === "Escape" && (() => viewer.focus());
    const box = drawing.focused, inPanel = byId("panel").contains(target);
    if (ARROWS.has(key)) return !inPanel && (() => this.arrow(shiftKey ? null : box, ...ARROWS.get(key)));
    return {
      "/": () => (byId("search").focus(), byId("search").select()),
      "+": () => camera.zoom(ZOOM_STEP),
      "=": () => camera.zoom(ZOOM_STEP),
      "-": () => camera.zoom(1 / ZOOM_STEP),
      0: () => camera.fit(viewer.layout.bounds),
      Escape: () => (inPanel ? viewer.focus() : viewer.go(null)),
      Enter: box && (() => (box.children ? viewer.toggle(box) : viewer.read(box))),
      " ": box && (() => viewer.read(box)),
    }[key];
  }

  arrow(box, right, down) {
    const { camera, layout, drawing } = this.viewer;
    if (!box) return camera.move(-right * STRIDE, -down * STRIDE);
    const next = neighbour(layout, box, right, down);
    if (!next) return;
    this.viewer.step(next);
    drawing.focus(next);
  }
}

const middleOf = ({ x, y, width, height }) => ({ x: x + width / 2, y: y + height / 2 });

/** The nearest box in a direction. Up and down follow the wires, where there are any. */
function neighbour({ boxes, wires }, box, right, down) {
  const [here, there] = down > 0 ? ["from", "to"] : ["to", "from"];
  const wired = down ? wires.filter((wire) => wire[here] === box).map((wire) => wire[there]) : [];
  const start = middleOf(faceOf(box));
  const ways = (wired.length ? wired : boxes).map((item) => {
    const { x, y } = middleOf(faceOf(item)), along = (x - start.x) * right + (y - start.y) * down;
    return { item, along, aside: Math.abs((x - start.x) * down + (y - start.y) * right) };
  });
  const ahead = ways.filter(({ along, aside }) => along > 1 && (down || aside < along * 2));
  const cost = ({ along, aside }) => along + aside * (down ? 0.3 : 4);
  return ahead.sort((a, b) => cost(a) - cost(b))[0]?.item;
}
