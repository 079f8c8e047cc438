// Folds the panel away. In a narrow window it lies below the graph, and opens only for a selection.

class Drawer {
  constructor(host, handle) {
    Object.assign(this, { host, handle, narrow: matchMedia("(width <= 720px)"), chosen: null, wanted: false });
    handle.addEventListener("click", () => this.choose(!this.open));
    this.narrow.addEventListener("change", () => this.choose(null));
  }

  get open() {
    return this.chosen ?? (this.wanted || !this.narrow.matches);
  }

  /** The user's choice holds over later selections. Null leaves it to them. */
  choose(open) {
    this.chosen = open;
    this.host.classList.toggle("folded", !this.open);
    this.handle.setAttribute("aria-expanded", this.open);
  }

  /** `heading` is that of what is selected, if anything is. */
  announce(heading) {
    this.wanted = Boolean(heading);
    this.handle.firstElementChild.textContent = heading || "About the model";
    this.choose(this.narrow.matches && !heading ? null : this.chosen);
  }
}
