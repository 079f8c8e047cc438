// The whole graph in a strip, with the part that is on the screen. Pressing a place goes there.

class Minimap {
  /** `centre` is given a point of the graph's plane. */
  constructor(host, layout, centre) {
    Object.assign(this, { host, layout, marks: shape("g", {}), window: shape("rect", { class: "window" }) });
    host.append(this.marks, this.window);
    const go = ({ x, y }) => centre(new DOMPoint(x, y).matrixTransform(host.getScreenCTM().inverse()));
    host.addEventListener("pointerdown", (event) => (host.setPointerCapture(event.pointerId), go(event)));
    host.addEventListener("pointermove", (event) => host.hasPointerCapture(event.pointerId) && go(event));
  }

  /** One path for each colour, so that thousands of boxes cost little. */
  draw(selected) {
    const { x, y, width, height } = this.layout.bounds, folded = this.layout.boxes.filter((item) => !item.open);
    const styleOf = (item) => (item === selected ? "selection" : item.spoilt ? "alarming" : item.family);
    const outline = (item) => `M${item.x} ${item.y}h${item.width}v${item.height}h${-item.width}z`;
    const path = ([style, items]) => shape("path", { class: style, d: items.map(outline).join("") });
    this.host.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
    this.host.classList.toggle("lying", width > height);
    this.marks.replaceChildren(...Array.from(Map.groupBy(folded, styleOf), path));
  }

  /** It shows only while much of the graph does not. */
  follow(camera) {
    const { view } = camera, { bounds } = this.layout;
    this.host.classList.toggle("needless", bounds.width <= view.width * 1.2 && bounds.height <= view.height * 1.2);
    filled(this.window, view, []);
  }
}
