// Where the boxes and wires go. dagre lays out each open group alone, with the groups in it as
// boxes, so that no call is large. A wire is joined from one segment in each group that it passes.

const PADDING = 14;
const HEADING = 14; // above the gap that dagre leaves over the first rank
const RANK_GAP = 38;
const MOST_BENDS = 1500; // of one group. dagre's time grows faster than their number

class Layout {
  /** `sizeOf` gives that of a folded item, or of an open group's heading. */
  constructor(model, sizeOf) {
    this.model = model;
    this.sizeOf = sizeOf;
    this.boxes = [];
    this.wires = [];
  }

  update() {
    const wires = this.bundles();
    for (const item of this.model.items) item.segments = item.open ? new Map() : null;
    for (const wire of wires) wire.segments = segmentsOf(wire);
    this.arrange(this.model.root);
    this.boxes = [];
    this.place(this.model.root, 0, 0);
    for (const wire of wires) Object.assign(wire, courseOf(wire));
    this.wires = wires;
  }

  /** Of the whole graph, without the gaps above its first rank and below its last. */
  get bounds() {
    const { width, layout } = this.model.root;
    return { x: 0, y: HEADING + RANK_GAP, width, height: Math.max(layout.height - 2 * RANK_GAP, 1) };
  }

  /** One wire for all edges between two boxes. */
  bundles() {
    const wires = new Map();
    for (const [source, target, tensor] of this.model.edges) {
      const from = shownAs(source), to = shownAs(target), key = `${from.id} ${to.id}`;
      if (from === to) continue;
      if (!wires.has(key)) wires.set(key, { from, to, tensors: new Set() });
      if (tensor) wires.get(key).tensors.add(tensor);
    }
    return [...wires.values()];
  }

  arrange(item) {
    const size = this.sizeOf(item);
    if (!item.open) return Object.assign(item, size);
    for (const child of item.children) this.arrange(child);
    const key = item.children.map((child) => `${child.width} ${child.height}`).join();
    if (item.layout?.key !== key) item.layout = { key, ...layered(item) };
    item.width = Math.max(item.layout.width, size.width) + 2 * PADDING;
    item.height = item.layout.height + HEADING - RANK_GAP / 3;
  }

  place(item, x, y) {
    Object.assign(item, { x, y });
    if (item.parent) this.boxes.push(item);
    if (!item.open) return;
    item.origin = { x: x + (item.width - item.layout.width) / 2 - item.layout.left, y: y + HEADING };
    for (const child of item.children) {
      const centre = item.layout.graph.node(child.id);
      this.place(child, item.origin.x + centre.x - child.width / 2, item.origin.y + centre.y - child.height / 2);
    }
  }
}

/** Out of the groups around the source, across the one that holds both ends, and in again. */
function segmentsOf({ from, to }) {
  const leaving = [], entering = [];
  const segment = (group, v, w) => {
    group.segments.set(`${v} ${w}`, { v, w });
    return { group, v, w };
  };
  while (from.parent !== to.parent) {
    if (from.depth >= to.depth) {
      leaving.push(segment(from.parent, from.id, "bottom"));
      from = from.parent;
    } else {
      entering.unshift(segment(to.parent, "top", to.id));
      to = to.parent;
    }
  }
  return [...leaving, segment(from.parent, from.id, to.id), ...entering];
}

function layered(group) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 22, edgesep: 12, ranksep: RANK_GAP });
  for (const { id, width, height } of group.children) graph.setNode(id, { width, height });
  for (const border of ["top", "bottom"]) graph.setNode(border, { width: 0, height: 0 });
  const segments = shortest(group);
  for (const { v, w } of segments) graph.setEdge(v, w, { weight: v === "top" || w === "bottom" ? 1 : 2 });
  // These keep the borders in ranks of their own, and pull at nothing.
  for (const { id } of group.children) {
    if (!graph.inEdges(id).length) graph.setEdge("top", id, { weight: 0 });
    if (!graph.outEdges(id).length) graph.setEdge(id, "bottom", { weight: 0 });
  }
  dagre.layout(graph);
  const bands = new Map(); // the height of each rank, by its middle
  for (const { y, height } of graph.nodes().map((id) => graph.node(id))) bands.set(y, Math.max(bands.get(y) ?? 0, height));
  const bends = segments.flatMap(({ v, w }) => graph.edge(v, w).points.filter(({ y }) => bands.has(y)).map(({ x }) => x));
  const [left, right] = [Math.min(0, ...bends), Math.max(graph.graph().width, ...bends)];
  return { graph, bands, left, width: right - left, height: graph.graph().height };
}

/** The segments without the longest, where there would be too many bends. */
function shortest(group) {
  const segments = [...group.segments.values()];
  const sources = Map.groupBy(segments, (segment) => segment.w);
  const ranks = new Map([["top", 0]]);
  for (const id of [...group.children.map((child) => child.id), "bottom"]) {
    const before = (sources.get(id) ?? []).map(({ v }) => ranks.get(v) ?? 0);
    ranks.set(id, Math.max(0, ...before) + 1);
  }
  const bends = ({ v, w }) => Math.abs(ranks.get(w) - ranks.get(v));
  let total = 0;
  const kept = new Set(segments.toSorted((a, b) => bends(a) - bends(b)).filter((x) => (total += bends(x)) <= MOST_BENDS));
  return segments.filter((segment) => kept.has(segment));
}

/**
 * A wire as upright runs, one through each rank. It bends only between ranks, and so meets no box.
 * It is `far` if some part of it was not laid out, and then goes straight from end to end.
 */
function courseOf({ from, to, segments }) {
  const runs = segments.map(runsOf);
  if (runs.includes(null)) {
    const end = ({ x, width }, y) => ({ x: x + width / 2, start: y, end: y });
    return { far: true, runs: [end(from, from.y + from.height), end(to, to.y)] };
  }
  // The run at an open group's border continues the one inside, which knows where it crosses.
  runs.forEach((own, index) => {
    if (segments[index].w === "bottom") runs[index + 1][0].x = own.at(-1).x;
  });
  for (let index = runs.length - 1; index > 0; index--) {
    if (segments[index].v === "top") runs[index - 1].at(-1).x = runs[index][0].x;
  }
  const [first, last] = [runs[0], runs.at(-1)];
  lean(first[0], first[1], from);
  lean(last.at(-1), last.at(-2), to);
  return { far: false, runs: runs.flat() };
}

function runsOf({ group, v, w }) {
  const { graph, bands } = group.layout, laid = graph.edge(v, w)?.points;
  if (!laid) return null;
  const [source, target] = [graph.node(v), graph.node(w)], down = Math.sign(target.y - source.y);
  const run = ({ x, y }, start, end) => ({
    x: group.origin.x + x,
    start: group.origin.y + y + down * start,
    end: group.origin.y + y + down * end,
  });
  const reach = ({ y }) => bands.get(y) / 2;
  const between = laid.slice(1, -1).filter(({ y }) => bands.has(y)).map((point) => run(point, -reach(point), reach(point)));
  const [first, last] = [run(source, source.height / 2, reach(source)), run(target, -reach(target), -target.height / 2)];
  if (v === "top") Object.assign(first, { x: (between[0] ?? last).x, start: group.y, end: group.y });
  if (w === "bottom") Object.assign(last, { x: (between.at(-1) ?? first).x, start: group.y + group.height, end: group.y + group.height });
  return [first, ...between, last];
}

/** Moves a wire's end along its box towards where the wire goes, so that several ends part. */
function lean(run, next, box) {
  const reach = Math.max(box.width / 2 - 16, 0), offset = next.x - run.x;
  run.x += Math.sign(offset) * Math.min(Math.abs(offset), reach * Math.tanh(Math.abs(offset) / 200));
}
