// Joins the parts, and holds what is selected.

const READABLE = 0.9; // the scale for something that is too large to show whole
const LEGIBLE = 0.65;

class Viewer {
  constructor(model) {
    const go = (subject) => this.go(subject);
    const unlessDragged = (act) => (item) => this.camera.dragged || act(item);
    this.model = model;
    this.layout = new Layout(model, sizeOf);
    this.camera = new Camera(byId("canvas"), byId("scene"));
    this.panel = new Panel(byId("panel"), model, go);
    this.search = new Search(byId("search"), byId("matches"), model, go);
    this.drawing = new Drawing(byId("scene"), this.layout, {
      select: unlessDragged((item) => this.select(item.node ?? item.output?.node ?? item, item)),
      toggle: unlessDragged((item) => this.toggle(item)),
    });
    this.listen();
    byId("title").textContent = model.title;
    model.unfoldSome();
    this.redraw();
    this.select(null);
    // A notebook may make the page before it gives it a size.
    const sized = new ResizeObserver(([{ contentRect }]) => contentRect.width && (sized.disconnect(), this.home()));
    sized.observe(document.querySelector("main"));
  }

  listen() {
    const actions = {
      "zoom-in": () => this.camera.zoom(1.3),
      "zoom-out": () => this.camera.zoom(1 / 1.3),
      fit: () => this.camera.fit(this.layout.bounds),
      fold: () => this.foldAll(),
      canvas: (event) => this.camera.dragged || event.target.closest(".box") || this.select(null),
    };
    for (const [id, act] of Object.entries(actions)) byId(id).addEventListener("click", act);
    addEventListener("keydown", (event) => {
      const typing = event.target === byId("search");
      if (event.key === "Escape") typing ? event.target.blur() : this.select(null);
      if (event.key === "/" && !typing) {
        event.preventDefault();
        byId("search").focus();
        byId("search").select();
      }
    });
  }

  home() {
    const [first] = this.layout.boxes.filter((item) => !item.open).sort((a, b) => a.y - b.y);
    this.camera.fit(this.layout.bounds);
    if (this.camera.scale < LEGIBLE) this.camera.fit(this.layout.bounds, READABLE, first && first.x + first.width / 2);
  }

  redraw() {
    this.layout.update();
    this.drawing.draw();
    this.drawing.highlight(this.selected);
  }

  select(subject, item = null) {
    this.selected = item;
    this.panel.show(subject);
    this.drawing.highlight(item);
    byId("trail").replaceChildren(...this.trailTo(item));
  }

  /** Links to the groups around an item, whose own headings may be far off the screen. */
  trailTo(item) {
    const links = [];
    for (let group = item?.parent; group?.parent; group = group.parent) {
      const target = group;
      links.unshift(" › ", element("button", { class: "link", click: () => this.go(target) }, shortened(group.label, 38)));
    }
    return links.slice(1);
  }

  /** Selects a node or a group, and opens and moves whatever is needed to see it. */
  go(subject) {
    const item = subject?.children ? subject : this.model.itemOf(subject);
    if (!item) return this.select(subject);
    if (shownAs(item) !== item) {
      for (let group = item.parent; group; group = group.parent) group.open = true;
      this.redraw();
    }
    this.select(subject, item);
    if (this.camera.scale < LEGIBLE || !this.camera.shows(item)) this.camera.fit(item, READABLE);
  }

  /** The middle of the group's top stays where it is on the screen. */
  toggle(item) {
    const { camera } = this, before = { x: item.x + item.width / 2, y: item.y };
    item.open = !item.open;
    this.redraw();
    camera.move((before.x - item.x - item.width / 2) * camera.scale, (before.y - item.y) * camera.scale);
    if (!item.open && !camera.shows(item)) camera.fit(item, camera.scale);
  }

  foldAll() {
    for (const item of this.model.items) item.open = !item.parent;
    this.redraw();
    this.home();
  }
}

async function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

unpacked(byId("content").textContent).then((content) => new Viewer(new Model(content)));
