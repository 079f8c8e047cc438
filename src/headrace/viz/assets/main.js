// Joins the parts, and holds what is selected: a node or a group, and the box on which that shows.

const READABLE = 0.9; // the scale for something that is too large to show whole
const LEGIBLE = 0.65;
const ZOOM_STEP = 1.3;

class Viewer {
  constructor(model) {
    const canvas = byId("canvas"), go = (subject) => this.go(subject), toggle = (item) => this.toggle(item);
    const unlessDragged = (act) => (item) => this.gestures.dragged || act(item);
    this.model = model;
    this.layout = new Layout(model, sizeOf);
    this.minimap = new Minimap(byId("minimap"), this.layout, ({ x, y }) => this.camera.centre(x, y));
    this.camera = new Camera(canvas, byId("scene"), this.layout, () => this.moved());
    this.gestures = new Gestures(canvas, this.camera);
    this.keyboard = new Keyboard(this);
    this.panel = new Panel(byId("panel"), model, { go, toggle });
    this.drawer = new Drawer(document.body, byId("handle"));
    this.search = new Search(byId("search"), byId("matches"), model, go);
    this.visits = new Visits(model, (subject) => this.show(subject));
    this.drawing = new Drawing(byId("scene"), this.layout, {
      pick: unlessDragged((item) => this.pick(item)),
      toggle: unlessDragged(toggle),
      step: (item) => this.step(item),
    });
    this.listen();
    byId("title").textContent = model.title;
    model.unfoldSome();
    this.redraw();
    this.select(null);
    new ResizeObserver(() => this.resized()).observe(document.querySelector("main"));
  }

  listen() {
    const actions = {
      "zoom-in": () => this.camera.zoom(ZOOM_STEP),
      "zoom-out": () => this.camera.zoom(1 / ZOOM_STEP),
      fit: () => this.camera.fit(this.layout.bounds),
      fold: () => this.foldAll(),
      canvas: (event) => this.gestures.dragged || event.target.closest(".box") || this.go(null),
    };
    for (const [id, act] of Object.entries(actions)) byId(id).addEventListener("click", act);
  }

  /** A notebook may make the page before it gives it a size, so the first view waits for one. */
  resized() {
    if (!byId("canvas").clientWidth) return;
    const isFirst = !this.camera.width, { atHome } = this;
    this.camera.measure();
    if (isFirst || (atHome && !this.selected)) this.home();
    const start = isFirst && (this.visits.current ?? this.model.start?.node);
    if (start) this.show(start);
    else if (this.selected) this.camera.reveal(faceOf(shownAs(this.selected)));
  }

  moved() {
    this.atHome = false;
    this.minimap.follow(this.camera);
  }

  home() {
    const [first] = this.layout.boxes.filter((item) => !item.open).sort((a, b) => a.y - b.y);
    this.camera.fit(this.layout.bounds);
    if (this.camera.scale < LEGIBLE) this.camera.fit(this.layout.bounds, READABLE, first && first.x + first.width / 2);
    this.atHome = true;
  }

  redraw() {
    this.layout.update();
    this.drawing.draw();
    this.highlight();
  }

  highlight() {
    this.drawing.highlight(this.selected);
    this.minimap.draw(this.selected && shownAs(this.selected));
  }

  select(subject, item = null) {
    this.selected = item;
    this.panel.show(subject);
    this.drawer.announce(subject && `${kindOf(subject)}  ${nameOf(subject)}`);
    this.highlight();
    byId("trail").replaceChildren(...this.trailTo(item));
  }

  /** Links to the groups around an item, whose own headings may be far off the screen. */
  trailTo(item) {
    const links = [];
    for (let group = item?.parent; group?.parent; group = group.parent) {
      const target = group, label = shortened(firstPart(group.label), 38);
      links.unshift(" › ", element("button", { class: "link", click: () => this.go(target) }, label));
    }
    return links.slice(1);
  }

  /** Selects a box that the user points at. */
  pick(item) {
    this.select(subjectOn(item), item);
    this.visits.record(subjectOn(item));
  }

  /** Selects a box that the keys have reached. These are too many for the history. */
  step(item) {
    if (item !== this.selected) this.select(subjectOn(item), item);
    this.camera.reveal(faceOf(item));
  }

  /** Hands the keys to the panel, with a box's details in it. */
  read(item) {
    this.pick(item);
    if (!this.drawer.open) this.drawer.choose(true);
    byId("panel").focus();
  }

  /** Hands the keys to the selected box, or else to the canvas. */
  focus() {
    if (this.selected) this.drawing.focus(shownAs(this.selected));
    else byId("canvas").focus();
  }

  go(subject) {
    this.show(subject);
    this.visits.record(subject);
  }

  /** Selects a node, a group or nothing, and opens and moves whatever is needed to see it. */
  show(subject) {
    const item = subject?.children ? subject : this.model.itemOf(subject);
    if (item && shownAs(item) !== item) {
      for (let group = item.parent; group; group = group.parent) group.open = true;
      this.redraw();
    }
    this.select(subject, item);
    if (item) this.camera.measure(); // the panel may have opened
    if (item && (this.camera.scale < LEGIBLE || !this.camera.shows(item))) this.camera.fit(item, READABLE);
    if (self === top || document.hasFocus()) this.focus(); // a page in a notebook takes no keys from it
  }

  /** The middle of the group's top stays where it is on the screen. */
  toggle(item) {
    if (shownAs(item) !== item) this.show(item);
    const { camera } = this, before = { x: item.x + item.width / 2, y: item.y }, hadFocus = this.drawing.focused;
    item.open = !item.open;
    this.redraw();
    camera.move((before.x - item.x - item.width / 2) * camera.scale, (before.y - item.y) * camera.scale);
    if (!item.open && !camera.shows(item)) camera.fit(item, camera.scale);
    if (hadFocus) this.drawing.focus(item);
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
