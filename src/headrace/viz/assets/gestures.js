// The mouse, the wheel and fingers. The wheel scrolls, since graphs are tall; with Ctrl it zooms.

const SLOP = 5; // pixels that a pointer may move in a click

class Gestures {
  constructor(canvas, camera) {
    Object.assign(this, { canvas, camera, pointers: new Map(), dragged: false });
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    addEventListener("pointermove", (event) => this.drag(event));
    addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
    addEventListener("pointerup", (event) => this.pointers.delete(event.pointerId));
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1, { x, y } = this.pointOf(event);
    if (!event.ctrlKey && !event.metaKey) return this.camera.move(-event.deltaX * unit, -event.deltaY * unit);
    this.camera.zoom(Math.exp(-clamped(event.deltaY * unit, -30, 30) / 100), x, y);
  }

  press(event) {
    if (event.button) return;
    if (event.isPrimary) this.pointers.clear(); // the end of the last gesture may have gone to another window
    this.pointers.set(event.pointerId, this.pointOf(event));
    this.dragged = this.pointers.size > 1;
  }

  /** The graph follows the middle of the pointers, and grows as they spread. */
  drag(event) {
    const last = this.pointers.get(event.pointerId), point = last && this.pointOf(event);
    if (!last || !(this.dragged ||= distance(last, point) > SLOP)) return;
    const before = gripOf([...this.pointers.values()]);
    const after = gripOf([...this.pointers.set(event.pointerId, point).values()]);
    if (before.spread && after.spread) this.camera.zoom(after.spread / before.spread, before.x, before.y);
    this.camera.move(after.x - before.x, after.y - before.y);
  }
}

const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

function gripOf(points) {
  const middle = { x: sum(points, ({ x }) => x) / points.length, y: sum(points, ({ y }) => y) / points.length };
  return { ...middle, spread: sum(points, (point) => distance(point, middle)) };
}
