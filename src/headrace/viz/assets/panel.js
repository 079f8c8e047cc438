// The side panel: the model, a group or a node in detail.

const MOST_LISTED = 12;
const KINDS = { scope: "Scope", loop: "Loop", cond: "Branches", branch: "Branch", part: "Part" };

class Panel {
  /** `go` selects a node or an item, or nothing. */
  constructor(host, model, go) {
    Object.assign(this, { host, model, go });
  }

  show(subject) {
    const close = subject && element("button", { class: "close", "aria-label": "Close", click: () => this.go(null) }, "×");
    const parts = !subject ? this.overview() : subject.children ? this.group(subject) : this.node(subject);
    this.host.replaceChildren(element("div", {}, close, parts));
    this.host.scrollTop = 0;
  }

  overview() {
    const { root, nodes, format, backend, inputs, outputs, ops, unsupported } = this.model;
    const ports = (list) => listed(list, ([name, x]) => this.tensor(x, name));
    const spoilt = nodes.find((node) => node.outputs.some(isSpoilt));
    return [
      element("h2", {}, "Model"),
      facts([
        ["format", format],
        ["nodes", whole(nodes.length)],
        ["parameters", whole(sum(nodes, (node) => node.parameters ?? 0))],
        ["time", backend && `${duration(root.ms)} on the ${backend} back end`],
      ]),
      spoilt && section("First NaN or infinity", this.link(spoilt)),
      section("Unsupported ops", unsupported.map(([op, count]) => element("p", { class: "alarm" }, `${op} ×${count}`))),
      section("Inputs", ports(inputs)),
      section("Outputs", ports(outputs)),
      section("Slowest", this.slowest(root)),
      section("Ops", tally(ops)),
    ];
  }

  group(item) {
    const counts = [...Map.groupBy(item.nodes, (node) => node.op)].map(([op, nodes]) => [op, nodes.length]);
    const crossing = (inside) => {
      const edges = this.model.edges.filter(([from, to, x]) => x && liesIn(from, item) === inside && liesIn(to, item) !== inside);
      return listed([...new Set(edges.map((edge) => edge[2]))], (x) => this.tensor(x));
    };
    const weights = item.weights.toSorted((a, b) => b.node.parameters - a.node.parameters);
    const product = item.op && item.nodes.find((node) => node.family === "product");
    return [
      element("h2", {}, item.op ?? KINDS[item.kind]),
      element("p", { class: "mono" }, breakable(item.name)),
      facts([
        ["nodes", whole(item.nodes.length)],
        ["parameters", item.parameters && whole(item.parameters)],
        ["time", item.ms && this.time(item.ms)],
      ]),
      product && section(`Attributes of its ${product.op}`, facts(product.attributes)),
      section("Inputs", crossing(false)),
      section("Outputs", crossing(true)),
      section("Weights", listed(weights, (x) => this.tensor(x))),
      section("Slowest", this.slowest(item)),
      section("Ops", tally(counts.sort((a, b) => b[1] - a[1]))),
    ];
  }

  node(node) {
    const [name, op, backward] = node.origin ?? [], { backend } = this.model;
    const native = node.step ? this.time(node.native) : "none of its own: fused, folded or a view";
    const readers = [...new Set(node.outputs.flatMap((x) => x.readers))];
    const times = [
      ["native time", backend === "native" && native],
      ["native step", node.step],
      ["NumPy time", backend === "numpy" ? this.time(node.numpy ?? 0) : duration(node.numpy ?? 0)],
      ["calls", node.calls > 1 && whole(node.calls)],
    ];
    return [
      element("h2", {}, node.op),
      element("p", { class: "mono" }, breakable(node.name)),
      facts([
        [backward ? "gradient of" : "in the file", op && (name === node.name ? op : `${op} ${name}`)],
        ...(node.calls && !node.weight ? times : [["run", node.item?.idle && "not computed"]]),
      ]),
      section("Attributes", node.attributes.length > 0 && facts(node.attributes)),
      section("Inputs", listed(node.inputs, (x) => this.tensor(weightBehind(x) ?? x))),
      section("Outputs", listed(node.outputs, (x) => this.tensor(x))),
      section("Read by", listed(readers, (reader) => element("p", {}, this.link(reader)))),
    ];
  }

  tensor(x, name = x.name) {
    const repeated = x.node.calls > 1 && !weightBehind(x);
    const figures = x.statistics && (!x.value || repeated) ? figuresOf(x.statistics, x.histogram) : [];
    return element(
      "div",
      { class: "tensor" },
      this.link(x.node, name),
      element("p", { class: "mono" }, x.type),
      facts([["in the run", x.ran], [repeated ? "first value" : "value", x.value], ...figures]),
      x.histogram && histogram(x.histogram, x.statistics),
    );
  }

  slowest(item) {
    const nodes = item.nodes.filter((node) => node.ms).sort((a, b) => b.ms - a.ms).slice(0, 8);
    const row = (node) => ranked("timed", node.ms / nodes[0].ms, this.link(node, ending(node.name, 34)), duration(node.ms));
    return nodes.length > 1 && nodes.map(row);
  }

  time(ms) {
    return `${duration(ms)}, ${percent(ms / (this.model.root.ms || 1))} of the run`;
  }

  link(node, text = node.name) {
    return element("button", { class: "link", title: node.name, click: () => this.go(node) }, breakable(text));
  }
}

function section(title, body) {
  return [body].flat().some(Boolean) && [element("h3", {}, title), body];
}

function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return rows.length > 0 && element("dl", {}, rows);
}

/** The first few, and a button for more. */
function listed(things, render, most = MOST_LISTED) {
  const rest = things.slice(most);
  const click = (event) => event.target.replaceWith(element("div", {}, listed(rest, render, 200)));
  const more = rest.length > 0 && element("button", { class: "link", click }, `${whole(rest.length)} more`);
  return [...things.slice(0, most).map(render), more];
}

function tally(counts) {
  return listed(counts, ([op, count]) => ranked("", count / counts[0][1], element("span", {}, op), whole(count)));
}

function ranked(style, share, name, figure) {
  return element("div", { class: `rank ${style}`, style: `--share: ${share * 100}%` }, name, element("span", {}, figure));
}

function figuresOf({ count, nans, infinities, zeros, low, high, mean, deviation }, drawn) {
  const finite = count > nans + infinities;
  const alarm = (number) => number && element("span", { class: "alarm" }, `${whole(number)} of ${whole(count)}`);
  return [
    ["range", finite && !drawn && `${rounded(low)} to ${rounded(high)}`],
    ["mean ± sd", finite && low < high && `${rounded(mean)} ± ${rounded(deviation)}`],
    ["zeros", zeros && percent(zeros / count)],
    ["NaN", alarm(nans)],
    ["infinite", alarm(infinities)],
  ];
}

/** Each bin in use is at least a line high, so that outliers show. */
function histogram(counts, { low, high }) {
  const most = Math.max(...counts);
  const bars = counts.map((count, x) => {
    const height = count && Math.max((count / most) * 40, 1);
    return shape("rect", { x: x + 0.08, y: 40 - height, width: 0.84, height });
  });
  return [
    shape("svg", { class: "histogram", viewBox: `0 0 ${counts.length} 40`, preserveAspectRatio: "none" }, bars),
    element("div", { class: "ends" }, element("span", {}, rounded(low)), element("span", {}, rounded(high))),
  ];
}
