// Which part of the graph is on the screen. Some of it always is.

const MARGIN = 24;
const LARGEST_SCALE = 4;
const KEPT_IN_VIEW = 0.5; // of the canvas, along each axis

const clamped = (x, low, high) => Math.max(low, Math.min(high, x));

class Camera {
  /** `changed` is called after each move. */
  constructor(canvas, scene, layout, changed) {
    Object.assign(this, { canvas, scene, layout, changed, x: 0, y: 0, scale: 1, width: 0, height: 0 });
  }

  /** The part of the graph's plane that shows. */
  get view() {
    const { x, y, width, height, scale } = this;
    return { x: -x / scale, y: -y / scale, width: width / scale, height: height / scale };
  }

  /** Takes the canvas's present size. The middle of its top edge shows what it did before. */
  measure() {
    const { clientWidth: width, clientHeight: height } = this.canvas, right = (width - this.width) / 2;
    Object.assign(this, { width, height });
    this.move(right, 0);
  }

  move(right, down) {
    this.set(this.x + right, this.y + down, this.scale);
  }

  centre(x, y) {
    this.set(this.width / 2 - x * this.scale, this.height / 2 - y * this.scale, this.scale);
  }

  zoom(factor, x = this.width / 2, y = this.height / 2) {
    const least = Math.min(this.scale, this.scaleFor(this.layout.bounds) / 2);
    const ratio = clamped(this.scale * factor, least, LARGEST_SCALE) / this.scale;
    this.set(x + (this.x - x) * ratio, y + (this.y - y) * ratio, this.scale * ratio);
  }

  scaleFor(box) {
    const room = (size) => Math.max(size - 2 * MARGIN, 1);
    return Math.min(1, room(this.width) / box.width, room(this.height) / box.height);
  }

  /** Shows a whole box. Where that would be below the `least` scale, it shows the top, around `x`. */
  fit(box, least = 0, x = box.x + box.width / 2) {
    const scale = Math.max(least, this.scaleFor(box)), middle = box.x + box.width / 2;
    const overhang = Math.max(box.width - (this.width - 2 * MARGIN) / scale, 0) / 2;
    const top = Math.max(MARGIN, (this.height - box.height * scale) / 2);
    this.set(this.width / 2 - clamped(x, middle - overhang, middle + overhang) * scale, top - box.y * scale, scale);
  }

  /** Moves no further than it must to show a box, clear of the buttons at the edges. */
  reveal(box) {
    const shift = (start, size, room) => Math.max(2 * MARGIN - start, Math.min(0, room - 2 * MARGIN - start - size));
    const { x, y, scale, width, height } = this;
    this.move(shift(x + box.x * scale, box.width * scale, width), shift(y + box.y * scale, box.height * scale, height));
  }

  shows(box) {
    const { x, y, width, height } = this.view;
    return box.x >= x && box.y >= y && box.x + box.width <= x + width && box.y + box.height <= y + height;
  }

  set(x, y, scale) {
    const { bounds } = this.layout;
    const limited = (offset, start, size, room) => {
      const kept = Math.min(size * scale, room * KEPT_IN_VIEW);
      return clamped(offset, kept - (start + size) * scale, room - kept - start * scale);
    };
    this.x = limited(x, bounds.x, bounds.width, this.width);
    this.y = limited(y, bounds.y, bounds.height, this.height);
    this.scale = scale;
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${scale})`);
    this.changed();
  }
}
