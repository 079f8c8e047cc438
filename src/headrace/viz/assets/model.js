// The graph with its references resolved, and the tree of items: the boxes that can be drawn.

const FAMILIES = ["unsupported", "control", "product", "reduction", "elementwise"]; // weightiest first
const KINDS = { scope: "Scope", loop: "Loop", cond: "Branches", branch: "Branch", part: "Part" };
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
      for (const x of node.outputs) x.node = node;
      for (const x of new Set(node.inputs)) x.readers.push(node);
    }
    this.inputs = this.inputs.map(([name, index]) => [name, tensor(index)]);
    this.outputs = this.outputs.map(([name, index]) => [name, tensor(index)]);
    for (const [name, x] of this.inputs) x.node.inputName = name;
    this.start = tensor(this.start);
    this.options = new Map(this.options);
    this.steps = linkedSteps(this.steps, this.nodes);
    this.faults = this.faults.map(tensor);
    markSpoilt(this.tensors, this.faults);

    const ends = this.outputs.map(([label, output]) => ({ label, output }));
    this.root.children.push(...ends.slice(0, MOST_OUTPUTS));
    this.items = [];
    this.link(this.root, null);
    this.edges = this.edges.map(([from, to, x]) => [this.nodes[from].item, this.nodes[to].item, tensor(x)]);
    for (const end of ends) if (end.parent) this.edges.push([end.output.node.item, end, end.output]);
    this.root.open = true;
  }

  /** Gives an item its parent, the file's layer or op that it is part of, and the totals over its nodes. */
  link(item, parent) {
    Object.assign(item, { parent, id: String(this.items.length), depth: parent ? parent.depth + 1 : 0 });
    item.layer = item.op && item.fileName !== parent.layer?.fileName ? item : parent?.layer;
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
    item.options = this.options.get(item.fileName);
    item.timing = timingOf(item.nodes);
    item.ms = item.timing.ms;
    item.spoilt = [item.output, ...item.weights, ...item.nodes.flatMap((node) => node.outputs)].some((x) => x?.spoilt);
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
const subjectOn = (item) => item.node ?? item.output?.node ?? item;

/** The group that stands for the file's layer or op of which a node is only a part. */
function layerAround({ item, origin }) {
  return item?.layer?.children && item.layer.fileName === origin?.[0] ? item.layer : undefined;
}

/** The file's words for a node or a group, where it has some. */
const nameOf = (subject) => (subject.item ?? subject).fileName ?? subject.name;
const kindOf = (subject) => (subject.inputName ? "Input" : (subject.item?.op ?? subject.op ?? KINDS[subject.kind]));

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
