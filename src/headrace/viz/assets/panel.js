// The side panel: the model, a group or a node in detail.

const KEYS = [
  ["/", "find"],
  ["Tab, arrows", "go from box to box"],
  ["Enter", "open or fold a group"],
  ["Space, Esc", "go to this panel, and back"],
  ["Shift + arrows", "move"],
  ["+  −  0", "zoom in, zoom out, fit"],
];

class Panel {
  /** `actions` has `go`, which selects a node, a group or nothing, and `toggle`. */
  constructor(host, model, actions) {
    Object.assign(this, { host, model, actions });
  }

  show(subject) {
    const click = () => this.actions.go(null);
    const close = subject && element("button", { class: "close", "aria-label": "Close", click }, "×");
    this.layer = (subject?.item ?? subject)?.layer;
    const parts = !subject ? this.overview() : subject.children ? this.group(subject) : this.node(subject);
    this.host.replaceChildren(element("div", {}, close, element("h2", {}, subject ? kindOf(subject) : "Model"), parts));
    this.host.scrollTop = 0;
  }

  overview() {
    const { root, nodes, tensors, steps, faults, format, backend, inputs, outputs, ops, unsupported } = this.model;
    const ports = (list) => listed(list, ([name, x]) => this.tensor(x, name));
    const [first, ...others] = new Set(faults.map((x) => x.node));
    const unrun = backend ? [] : tensors.filter((x) => x.spoilt).map((x) => x.node);
    return [
      facts([
        ["format", format],
        ["nodes", whole(nodes.length)],
        ["parameters", whole(sum(nodes, (node) => node.parameters ?? 0))],
        ["time", backend && `${duration(sum(steps, (step) => step.ms))} on the ${backend} back end`],
      ]),
      first && section("First NaN or infinity", this.link(first, first.inputName)),
      section("Other causes", this.links(others)),
      section("Weights with NaN", this.links(unrun)),
      section("Unsupported ops", unsupported.map(([op, count]) => element("p", { class: "alarm" }, `${op} ×${count}`))),
      section("Inputs", ports(inputs)),
      section("Outputs", ports(outputs)),
      section("Slowest", this.slowest(root)),
      section("Ops", tally(ops)),
      element("div", { class: "keys" }, section("Keys", facts(KEYS))),
    ];
  }

  group(item) {
    const counts = [...Map.groupBy(item.nodes, (node) => node.op)].map(([op, nodes]) => [op, nodes.length]);
    const crossing = this.model.edges.filter(([from, to, x]) => x && liesIn(from, item) !== liesIn(to, item));
    const { entering = [], leaving = [] } = Object.groupBy(crossing, ([from]) => (liesIn(from, item) ? "leaving" : "entering"));
    const tensors = (edges) => listed([...new Set(edges.map(([, , x]) => x))], (x) => this.tensor(x));
    const weights = item.weights.toSorted((a, b) => b.node.parameters - a.node.parameters);
    const main = item.op && item.nodes.find((node) => node.family === item.family && node.attributes.length);
    return [
      element("p", { class: "mono" }, breakable(nameOf(item))),
      element("button", { class: "action", click: () => this.actions.toggle(item) }, "Open or fold"),
      facts([
        ["nodes", whole(item.nodes.length)],
        ["parameters", item.parameters && whole(item.parameters)],
        ...this.times(item.timing, item.op),
      ]),
      item.options && section("Options", facts(item.options)),
      main && !item.options && section(`Attributes of its ${main.op}`, facts(main.attributes)),
      section("Inputs", tensors(entering)),
      section("Weights", listed(weights, (x) => this.tensor(x))),
      section("Outputs", tensors(leaving)),
      section("Read by", this.links(leaving.flatMap(([, to]) => to.nodes))),
      section("Slowest", this.slowest(item)),
      section("Ops", tally(counts.sort((a, b) => b[1] - a[1]))),
    ];
  }

  /** A layer of one node shows the file's options, rather than the attributes and constants that they became. */
  node(node) {
    const [name, op, backward] = node.origin ?? [], { options, op: isWhole, idle } = node.item ?? {};
    const inputs = node.inputs.map((x) => weightBehind(x) ?? x);
    const isOption = (x) => options && x.node.weight && !x.node.parameters && x.node.origin?.[0] === name;
    const run = [
      ...this.times(timingOf([node]), true),
      ["NumPy time", this.model.backend === "native" && duration(node.numpy ?? 0)],
      ["calls", node.calls > 1 && whole(node.calls)],
    ];
    return [
      element("p", { class: "mono" }, breakable(nameOf(node))),
      facts([
        ["runs as", isWhole && node.op],
        [backward ? "gradient of" : "in the file", !isWhole && op && (name === node.name ? op : `${op} ${name}`)],
        ...(node.calls && !node.weight ? run : [["run", idle && "not computed"]]),
      ]),
      section(options ? "Options" : "Attributes", facts(options ?? node.attributes)),
      section("Inputs", listed(inputs.filter((x) => !isOption(x)), (x) => this.tensor(x))),
      section("Outputs", listed(node.outputs, (x) => this.tensor(x))),
      section("Read by", this.links(node.outputs.flatMap((x) => x.readers))),
    ];
  }

  /** The rows about the steps that run some nodes. */
  times({ steps, sharers, fused }, detailed) {
    const ms = sum(steps, (step) => step.ms), total = sum(this.model.steps, (step) => step.ms);
    const figure = `${duration(ms)}, ${percent(ms / (total || 1))} of the run`;
    return [
      [fused ? "its step's time" : "time", steps.length ? figure : detailed && this.model.backend && "none of its own"],
      [fused ? "fused into" : "shared with", sharers.length > 0 && this.links(sharers)],
      ["native step", detailed && steps.length <= 4 && steps.map((step) => step.ops).filter(Boolean).join(", ")],
    ];
  }

  tensor(x, name = firstPart(x.name)) {
    const repeated = x.node.calls > 1 && !weightBehind(x);
    const figures = x.statistics && (!x.value || repeated || x.spoilt) ? figuresOf(x.statistics, x.histogram) : [];
    return element(
      "div",
      { class: classes("tensor", x.spoilt && "spoilt") },
      this.link(this.subjectOf(x.node), name),
      element("p", { class: "mono" }, x.type),
      facts([
        ["in the run", x.ran],
        ["scale", x.scale],
        ["zero point", x.zero],
        [repeated ? "first value" : "value", x.value],
        ...figures,
      ]),
      x.histogram && histogram(x.histogram, x.statistics),
    );
  }

  /** One row for each set of layers that share steps, so that no time shows twice. */
  slowest(item) {
    const ownersOf = (step) => [...new Set(step.charged.map((node) => this.subjectOf(node)))];
    const alike = Map.groupBy(item.timing.steps, (step) => ownersOf(step).map((owner) => owner.name).join("\n"));
    const rows = [...alike.values()].map((steps) => ({ owners: ownersOf(steps[0]), ms: sum(steps, (step) => step.ms) }));
    if (rows.length < 2 || !item.ms) return null;
    rows.sort((a, b) => b.ms - a.ms);
    const names = toldApart(rows.flatMap(({ owners }) => owners.map(nameOf)));
    const line = (owner) => element("p", {}, this.link(owner, names.get(nameOf(owner))));
    return listed(rows, ({ owners, ms }) => ranked("timed", ms / rows[0].ms, element("div", {}, owners.map(line)), duration(ms)));
  }

  /** A node goes by the file's layer or op that it is part of, except within the selected one. */
  subjectOf(node) {
    const layer = layerAround(node);
    return layer && layer !== this.layer ? layer : node;
  }

  links(nodes) {
    const subjects = new Set(nodes.map((node) => this.subjectOf(node)));
    return listed([...subjects], (subject) => element("p", {}, this.link(subject)));
  }

  link(subject, text = firstPart(nameOf(subject))) {
    return element("button", { class: "link", title: subject.name, click: () => this.actions.go(subject) }, breakable(text));
  }
}
