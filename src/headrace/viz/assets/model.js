// The graph with its references resolved, and the tree of items: the boxes that can be drawn.

const FAMILIES = ["unsupported", "control", "product", "reduction", "elementwise"]; // weightiest first
const MOST_OUTPUTS = 64; // that get a box. The panel lists all
const FIRST_VIEW = 24; // groups start open as long as about so many boxes show

class Model {
  constructor(content) {
    Object.assign(this, content);
    const tensor = (index) => this.tensors[index];
    for (const x of this.tensors) x.readers = [];
    for (const node of this.nodes) {
      node.inputs = node.inputs.map(tensor);
      node.outputs = node.outputs.map(tensor);
      node.weight = tensor(node.weight);
      node.ms = node[this.backend] ?? 0;
      for (const x of node.outputs) x.node = node;
      for (const x of new Set(node.inputs)) x.readers.push(node);
    }
    this.inputs = this.inputs.map(([name, index]) => [name, tensor(index)]);
    this.outputs = this.outputs.map(([name, index]) => [name, tensor(index)]);
    for (const [name, x] of this.inputs) x.node.inputName = name;

    const ends = this.outputs.map(([label, output]) => ({ label, output }));
    this.root.children.push(...ends.slice(0, MOST_OUTPUTS));
    this.items = [];
    this.link(this.root, null);
    this.edges = this.edges.map(([from, to, x]) => [this.nodes[from].item, this.nodes[to].item, tensor(x)]);
    for (const end of ends) if (end.parent) this.edges.push([end.output.node.item, end, end.output]);
    this.root.open = true;
  }

  /** Gives an item its parent, and the totals over the nodes in it. */
  link(item, parent) {
    Object.assign(item, { parent, id: String(this.items.length), depth: parent ? parent.depth + 1 : 0 });
    this.items.push(item);
    if (item.children) {
      for (const child of item.children) this.link(child, item);
      item.nodes = item.children.flatMap((child) => child.nodes);
    } else {
      item.node = this.nodes[item.node];
      item.nodes = item.node ? [item.node] : [];
      if (item.node) item.node.item = item;
    }
    const read = item.nodes.flatMap((node) => [...node.inputs, ...node.outputs].map(weightBehind));
    item.weights = [...new Set(read)].filter((x) => x?.node.parameters);
    item.parameters = sum(item.weights, (x) => x.node.parameters);
    item.ms = sum(item.nodes, (node) => node.ms);
    item.spoilt = item.nodes.some((node) => node.outputs.some(isSpoilt)) || item.weights.some(holdsNaN);
    item.idle = Boolean(this.backend) && item.nodes.length > 0 && !item.nodes.some(hasRun);
    item.family = familyOf(item);
  }

  /** The box on which a node shows: its own, or for a weight that of its first reader, if any. */
  itemOf(node) {
    while (node && !node.item) node = node.outputs[0].readers[0];
    return node?.item;
  }

  /** Opens the largest groups while few boxes show, so that the first view says something. */
  unfoldSome() {
    let shown = [...this.root.children];
    for (;;) {
      const folded = shown.filter((item) => item.children && !item.op && item.family !== "control");
      const [largest] = folded.sort((a, b) => b.nodes.length - a.nodes.length);
      const dominant = largest?.nodes.length > this.root.nodes.length * 0.6;
      if (!largest || !(dominant || shown.length + largest.children.length <= FIRST_VIEW)) return;
      if (!dominant && shown.length > FIRST_VIEW / 4) return;
      largest.open = true;
      shown = [...shown.filter((item) => item !== largest), ...largest.children];
    }
  }
}

const weightBehind = (x) => x.node.weight ?? (x.node.family === "weight" ? x : undefined);
const holdsNaN = (x) => x.statistics?.nans > 0;
const isSpoilt = (x) => holdsNaN(x) || (x.statistics?.infinities > 0 && !weightBehind(x));
const hasRun = (node) => node.calls || node.outputs.some((x) => x.statistics || x.ran || x.value);

function familyOf(item) {
  if (item.output) return "output";
  if (item.node) return item.node.family;
  const families = new Set(item.nodes.map((node) => node.family));
  if (families.has("unsupported")) return "unsupported";
  if (["loop", "cond", "branch"].includes(item.kind)) return "control";
  return item.op ? (FAMILIES.find((family) => families.has(family)) ?? "plain") : "scope";
}

/** The item itself, or the outermost folded group around it. */
function shownAs(item) {
  let shown = item;
  for (let group = item.parent; group; group = group.parent) if (!group.open) shown = group;
  return shown;
}

function liesIn(item, group) {
  while (item.depth > group.depth) item = item.parent;
  return item === group;
}
