// Finds scopes and nodes by words of their names, their tensors' names and their ops.

const MOST_MATCHES = 50;

class Search {
  constructor(input, list, model, go) {
    Object.assign(this, { input, list, go, matches: [], current: 0 });
    const entry = (subject, names, ops) => {
      const cased = names.filter(Boolean), lower = cased.map((name) => name.toLowerCase());
      const kinds = ops.filter(Boolean).map((op) => op.toLowerCase());
      return { subject, cased, lower, kinds, text: [...lower, ...kinds].join("\n") };
    };
    const aliases = Map.groupBy([...model.inputs, ...model.outputs], ([, x]) => x.node);
    const groups = model.items.filter((item) => item.children && item.parent && item.kind !== "part");
    this.entries = [
      ...groups.map((item) => entry(item, [nameOf(item), item.name], [item.op])),
      ...model.nodes.map((node) => {
        const tensors = [...node.outputs.map((x) => x.name), ...(aliases.get(node) ?? []).map(([name]) => name)];
        return entry(node, [nameOf(node), node.name, ...tensors], [node.op, node.item?.op]);
      }),
    ];
    const places = new Map(model.nodes.map((node, place) => [node, place]));
    const placeOf = ({ subject }) => places.get(subject.children ? subject.nodes[0] : subject);
    this.entries.sort((a, b) => placeOf(a) - placeOf(b));
    for (const type of ["input", "focus"]) input.addEventListener(type, () => this.find());
    input.addEventListener("keydown", (event) => this.key(event));
    input.addEventListener("blur", () => (list.hidden = true));
    list.addEventListener("mousedown", (event) => event.preventDefault()); // or the blur would hide it
  }

  find() {
    const typed = this.input.value.trim(), query = typed.toLowerCase(), words = query.split(/\s+/);
    const found = this.entries.filter(({ text }) => words.every((word) => text.includes(word)));
    const ranks = new Map(found.map((entry) => [entry, rankOf(entry, typed, query)]));
    this.matches = found.sort((a, b) => ranks.get(a) - ranks.get(b)).slice(0, MOST_MATCHES);
    const rows = this.matches.map(({ subject }) =>
      element(
        "button",
        { role: "option", tabindex: -1, click: () => this.go(subject) },
        element("span", { class: "name" }, breakable(nameOf(subject))),
        element("span", { class: "faint" }, kindOf(subject)),
      ),
    );
    const rest = found.length - rows.length;
    const footer = rest ? `${whole(rest)} more. Add a word to narrow them.` : found.length ? "" : "Nothing matches.";
    this.list.replaceChildren(...rows, footer && element("p", {}, footer));
    this.list.hidden = !query;
    this.point(0);
  }

  key(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      this.point((this.current + step + this.matches.length) % this.matches.length);
    } else if (event.key === "Enter" && this.matches.length && !this.list.hidden) {
      this.go(this.matches[this.current].subject);
    }
  }

  point(index) {
    this.current = index;
    const rows = this.list.querySelectorAll("button");
    rows.forEach((row, place) => row.setAttribute("aria-selected", place === index));
    rows[index]?.scrollIntoView({ block: "nearest" });
  }
}

/** Whole names come first, then whole parts of names, then ops. Weights and the pieces of layers come last. */
function rankOf({ subject, cased, lower, kinds }, typed, query) {
  const isMinor = subject.weight || layerAround(subject);
  const tests = [
    cased.includes(typed),
    lower.includes(query),
    cased.some((name) => name.endsWith(`/${typed}`)) && !isMinor,
    lower.some((name) => `/${name.replaceAll(";", "/")}/`.includes(`/${query}/`)) && !isMinor,
    kinds.includes(query) && !isMinor,
    !isMinor,
    true,
  ];
  return tests.indexOf(true);
}
