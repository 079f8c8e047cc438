// Puts each selection in the browser's history and address, so that Back and links lead to it.

class Visits {
  /** `restore` is given a node, a group or nothing. A page in a notebook leaves the history alone. */
  constructor(model, restore) {
    Object.assign(this, { subjects: [...model.items.filter((item) => item.children), ...model.nodes], kept: self === top });
    addEventListener("popstate", () => restore(this.current));
  }

  /** A group and a node may have one name, so the history also holds which was meant. */
  get current() {
    const name = new URLSearchParams(location.hash.slice(1)).get("node"), noted = this.subjects[history.state];
    if (!name) return null;
    return noted?.name === name ? noted : (this.subjects.find((subject) => subject.name === name) ?? null);
  }

  record(subject) {
    if (!this.kept || subject === this.current) return;
    const address = subject ? new URLSearchParams({ node: subject.name }) : "";
    history.pushState(this.subjects.indexOf(subject), "", `#${address}`);
  }
}
