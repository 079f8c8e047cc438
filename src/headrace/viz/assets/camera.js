// Panning and zooming. The wheel scrolls, since graphs are tall; with Ctrl, or as a pinch, it zooms.

const MARGIN = 24;

class Camera {
  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene, x: 0, y: 0, scale: 1, dragged: false });
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.drag(event));
  }

  wheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1, frame = this.canvas.getBoundingClientRect();
    if (!event.ctrlKey && !event.metaKey) return this.move(-event.deltaX * unit, -event.deltaY * unit);
    const steps = Math.max(-30, Math.min(30, event.deltaY * unit));
    this.zoom(Math.exp(-steps / 100), event.clientX - frame.left, event.clientY - frame.top);
  }

  drag(start) {
    if (start.button || !start.isPrimary) return;
    const ending = new AbortController(), options = { signal: ending.signal };
    let last = start;
    this.dragged = false;
    addEventListener("pointermove", (event) => {
      this.dragged ||= Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) > 4;
      if (!this.dragged || !event.isPrimary) return;
      this.move(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    }, options);
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => ending.abort(), options);
  }

  move(right, down) {
    this.set(this.x + right, this.y + down, this.scale);
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const ratio = Math.max(0.005, Math.min(4, this.scale * factor)) / this.scale;
    this.set(x + (this.x - x) * ratio, y + (this.y - y) * ratio, this.scale * ratio);
  }

  /** Shows a whole box. Where that would be below the `least` scale, it shows the top, around `x`. */
  fit(box, least = 0.005, x = box.x + box.width / 2) {
    const width = this.canvas.clientWidth - 2 * MARGIN, height = this.canvas.clientHeight - 2 * MARGIN;
    const scale = Math.max(least, Math.min(1, width / box.width, height / box.height));
    const overhang = Math.max(box.width - width / scale, 0) / 2, middle = box.x + box.width / 2;
    const centre = Math.max(middle - overhang, Math.min(middle + overhang, x));
    const top = MARGIN + Math.max(height - box.height * scale, 0) / 2;
    this.set(MARGIN + width / 2 - centre * scale, top - box.y * scale, scale);
  }

  shows(box) {
    const left = this.x + box.x * this.scale, top = this.y + box.y * this.scale;
    const right = left + box.width * this.scale, bottom = top + box.height * this.scale;
    return left >= 0 && top >= 0 && right <= this.canvas.clientWidth && bottom <= this.canvas.clientHeight;
  }

  set(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }
}
