// Finds scopes and nodes by words of their names, their tensors' names and their ops.

const MOST_MATCHES = 50;

class Search {
  constructor(input, list, model, go) {
    Object.assign(this, { input, list, go, matches: [], current: 0 });
    const entry = (subject, op, names) => {
      const lower = names.filter(Boolean).map((name) => name.toLowerCase());
      return { subject, op, names: lower, text: lower.join("\n") };
    };
    const aliases = Map.groupBy([...model.inputs, ...model.outputs], ([, x]) => x.node);
    const groups = model.items.filter((item) => item.children && item.parent && item.kind !== "part");
    this.entries = [
      ...groups.map((item) => entry(item, item.op ?? item.kind, [item.name, item.op])),
      ...model.nodes.map((node) => {
        const tensors = [...node.outputs.map((x) => x.name), ...(aliases.get(node) ?? []).map(([name]) => name)];
        return entry(node, node.item?.op ?? node.op, [node.name, ...tensors, node.op, node.item?.op]);
      }),
    ];
    for (const type of ["input", "focus"]) input.addEventListener(type, () => this.find());
    input.addEventListener("keydown", (event) => this.key(event));
    input.addEventListener("blur", () => (list.hidden = true));
    list.addEventListener("mousedown", (event) => event.preventDefault()); // or the blur would hide it
  }

  find() {
    const query = this.input.value.trim().toLowerCase(), words = query.split(/\s+/);
    const found = this.entries.filter(({ text }) => words.every((word) => text.includes(word)));
    const rank = ({ names, subject }) => (names.includes(query) ? 0 : subject.weight ? 2 : 1);
    this.matches = found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_MATCHES);
    const rows = this.matches.map(({ subject, op }) =>
      element(
        "button",
        { role: "option", tabindex: -1, click: () => this.choose(subject) },
        element("span", { class: "name" }, subject.name),
        element("span", { class: "faint" }, op),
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
      this.choose(this.matches[this.current].subject);
    }
  }

  point(index) {
    this.current = index;
    const rows = this.list.querySelectorAll("button");
    rows.forEach((row, place) => row.setAttribute("aria-selected", place === index));
    rows[index]?.scrollIntoView({ block: "nearest" });
  }

  choose(subject) {
    this.input.blur();
    this.go(subject);
  }
}
