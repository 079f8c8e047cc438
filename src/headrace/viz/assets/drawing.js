// The boxes and wires as SVG.

const LINE = 15;
const INSET = 10;
const TOGGLE = 20;
const FONTS = { title: "600 12px", detail: "11px", ms: "600 11px", sizes: "10px" };
const ruler = document.createElement("canvas").getContext("2d");
const TYPEFACE = getComputedStyle(document.body).fontFamily;

function widthOf(text, style) {
  ruler.font = `${FONTS[style]} ${TYPEFACE}`;
  return text ? Math.ceil(ruler.measureText(text).width) : 0;
}

/** What a box says: a title with a note to its right, and lines of detail. */
function wordsOf(item) {
  const [title, ...details] = linesOf(item).filter(Boolean).map(fitted);
  return { title: title ?? "", note: noteOf(item), details };
}

const fitted = (line) => shortened(firstPart(line), 38);

function noteOf({ spoilt, family, ms, timing }) {
  if (spoilt) return "not finite";
  if (ms && family !== "input") return duration(ms) + (timing.sharers.length ? " shared" : "");
  return timing.fused && family !== "plain" ? "fused" : "";
}

function linesOf({ label, op, node, nodes, kind, family, output, weights, parameters }) {
  if (output) return [label];
  if (node?.inputName) return [node.inputName];
  const title = op ?? node?.op ?? (["loop", "cond"].includes(kind) ? kind : undefined);
  if (title === undefined) {
    return [label, counted(nodes.length, "node") + (parameters ? ` · ${compact(parameters)} parameters` : "")];
  }
  const [largest] = weights.toSorted((a, b) => b.node.parameters - a.node.parameters);
  const generated = label.replace(/_\d+$/, "").toLowerCase() === title.toLowerCase();
  const contents = !node && family === "control" && counted(nodes.length, "node");
  return [title, !generated && label, contents || (largest?.node.parameters > 1 && `weights ${largest.sizes}`)];
}

function sizeOf(item) {
  if (!item.parent) return { width: 0, height: 0 };
  const { title, note, details } = (item.words ??= wordsOf(item));
  const head = widthOf(title, "title") + (note ? widthOf(note, "ms") + 12 : 0) + (item.children ? TOGGLE : 0);
  if (item.open) return { width: head + widthOf(headingOf(item), "detail") + 8 + 2 * INSET, height: LINE + 9 };
  const width = Math.max(head, ...details.map((line) => widthOf(line, "detail")));
  return { width: width + 2 * INSET, height: (details.length + 1) * LINE + 12 };
}

/** Where an item's own box is: for an open group, its heading. */
function faceOf(item) {
  const inset = item.open ? 6 : 0;
  return { x: item.x + inset, y: item.y + inset, ...sizeOf(item) };
}

/** An open group's title may be its op, and then its name follows. */
function headingOf(item) {
  const label = fitted(item.label);
  return item.words.details[0] === label ? label : "";
}

class Drawing {
  /** `actions` has `pick` and `toggle` for a pointer, and `step` for a box that Tab reaches. */
  constructor(scene, layout, actions) {
    Object.assign(this, { scene, layout, actions });
    addEventListener("keyup", ({ key }) => key === "Tab" && this.focused && actions.step(this.focused));
  }

  draw() {
    const { boxes, wires } = this.layout;
    const slowest = boxes.reduce((most, item) => Math.max(most, item.open ? 0 : item.ms), 0);
    for (const item of boxes) item.element = this.box(item, slowest);
    for (const wire of wires) wire.element = drawnWire(wire);
    this.scene.replaceChildren(
      shape("g", {}, boxes.filter((item) => item.open).map(drawnFrame)),
      shape("g", {}, wires.map((wire) => wire.element)),
      shape("g", {}, drawnSizes(wires)),
      shape("g", {}, boxes.map((item) => item.element)),
    );
  }

  /** The box that has the keys, if one does. */
  get focused() {
    return this.layout.boxes.find((item) => item.element === document.activeElement);
  }

  focus(item) {
    item.element.focus({ preventScroll: true });
  }

  highlight(item) {
    const shown = item && shownAs(item);
    for (const box of this.layout.boxes) box.element.classList.toggle("selected", box === shown);
    for (const { element, from, to } of this.layout.wires) {
      element.classList.toggle("lit", Boolean(shown) && liesIn(from, shown) !== liesIn(to, shown));
    }
  }

  /** A folded item, or the heading of an open one. */
  box(item, slowest) {
    const { x, y, width, height } = faceOf(item), { title, note, details } = item.words;
    const text = (style, x, y, words) => words && shape("text", { class: style, x, y }, words);
    const left = INSET + (item.children ? TOGGLE - 4 : 0), base = item.open ? 16 : 18;
    const rx = ["input", "output"].includes(item.family) ? height / 2 : 6;
    const share = !item.open && item.ms > 0 && (item.ms / slowest) * (width - 12);
    return shape(
      "g",
      {
        class: classes("box", item.family, item.open && "open", item.idle && "idle", item.spoilt && "spoilt"),
        transform: `translate(${x} ${y})`,
        tabindex: 0,
        role: "button",
        ...(item.children && { "aria-expanded": Boolean(item.open) }),
        click: () => this.actions.pick(item),
        dblclick: () => item.children && this.actions.toggle(item),
      },
      shape("title", {}, item.node?.name ?? item.name ?? item.label),
      item.children && !item.open && shape("rect", { class: "sheet", x: 3, y: 3, width, height, rx }),
      shape("rect", { class: "face", width, height, rx }),
      text("title", left, base, title),
      text(classes("ms", item.timing.fused && "fused"), width - INSET, base, note),
      item.open
        ? text("detail", left + widthOf(title, "title") + 8, base, headingOf(item))
        : details.map((line, row) => text("detail", INSET, base + LINE * (row + 1), line)),
      share >= 1 && shape("rect", { class: "share", x: 6, y: height - 4, width: share, height: 2.5, rx: 1 }),
      item.children && this.toggle(item, base - 4),
    );
  }

  toggle(item, y) {
    const alone = (act) => (event) => (event.stopPropagation(), act?.());
    return shape(
      "g",
      { class: "toggle", transform: `translate(14 ${y})`, click: alone(() => this.actions.toggle(item)), dblclick: alone() },
      shape("rect", { x: -10, y: -10, width: 20, height: 20, rx: 4 }),
      shape("path", { d: item.open ? "M-4 -2 0 2 4 -2" : "M-2 -4 2 0 -2 4" }),
    );
  }
}

function drawnFrame({ x, y, width, height, family, depth }) {
  return shape("rect", { class: classes("frame", family, depth % 2 && "odd"), x, y, width, height, rx: 10 });
}

function drawnWire({ runs, tensors, far }) {
  const style = classes("wire", far && "far", tensors.size > 1 && "many", !tensors.size && "after");
  const pieces = runs.map(({ x, start, end }, index) => {
    if (!index) return `M${x} ${start}V${end}`;
    const before = runs[index - 1], tip = index === runs.length - 1 && start === end ? Math.sign(end - before.end) * 6 : 0;
    const middle = (before.end + start - tip) / 2;
    return `C${before.x} ${middle} ${x} ${middle} ${x} ${start - tip}V${end}`;
  });
  return shape("path", { class: style, d: pieces.join("") });
}

/** The shape of what leaves each box, as far as there is room. */
function drawnSizes(wires) {
  const labels = [...Map.groupBy(wires, (wire) => wire.from).values()].map(sizesBelow).filter(Boolean);
  const rows = [...Map.groupBy(labels, ({ y }) => Math.round(y / LINE)).values()];
  return rows.map((row) => {
    let free = -Infinity;
    return row.sort((a, b) => a.x - b.x).map(({ text, x, y, width }) => {
      if (x < free) return null;
      free = x + width + 4;
      return shape("text", { class: "sizes", x, y }, text);
    });
  });
}

/** Only for one tensor, which is not itself a shape. It goes on the side that the wires leave free. */
function sizesBelow(wires) {
  const tensors = new Set(wires.flatMap((wire) => [...wire.tensors])), [{ sizes: text, type } = {}] = tensors;
  if (tensors.size !== 1 || !text || /^int\d+\[\d\]$/.test(type)) return null;
  const { from } = wires[0], starts = wires.map(({ runs }) => runs[0].x), width = widthOf(text, "sizes");
  const onLeft = wires.every(({ runs }) => runs[1].x > runs[0].x + 20);
  const x = onLeft ? Math.min(...starts) - 6 - width : Math.max(...starts) + 6;
  return { text, x, y: from.y + from.height + 14, width };
}
