
// One pane: a list that holds elements only for the rows in sight, however many it has.

const ROW_HEIGHT = 20; // as in report.css
const SPARE_ROWS = 4;
const LONGEST_ROW = 400; // characters; the inspector shows the rest
const TOKENS = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>""".*?(?:"""|$)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')/,
    /\b(?<keyword>class|def|del|elif|else|for|from|if|import|lambda|return|while|with)\b/,
  ].map((part) => part.source).join("|"),
  "g",
);

function coloured(code) {
  const parts = [];
  let end = 0;
  for (const match of code.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(code.slice(end, match.index), element("span", kind, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, code.slice(end)];
}

class Pane {
  constructor({ title, subtitle, notice, rows, holds_kernels: holdsKernels }, id, isSource, onChoose) {
    Object.assign(this, { title, rows, id, cursor: -1, chosen: -1, relations: new Map() });
    Object.assign(this, { holdsKernels, isSource });
    this.drawn = new Map(); // elements, by row
    this.sheet = element("div", "sheet");
    this.sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    // Code scrolls sideways. A node's row is cut short instead, to keep its annotation in sight.
    const widest = rows.reduce((width, row) => Math.max(width, row.kind ? 0 : row.text.length), 0);
    this.sheet.style.minWidth = `${Math.min(widest, LONGEST_ROW) + 9}ch`;
    this.within = Object.assign(element("div", "within"), { ariaHidden: true });
    this.list = element("div", "list", this.within, this.sheet);
    Object.assign(this.list, { tabIndex: 0, role: "listbox", ariaLabel: title });
    this.count = element("span", "count");
    this.root = element(
      "section",
      `pane card ${isSource ? "source" : ""}`,
      element("h2", "", title, element("span", "dim", subtitle), this.count),
      ...(notice ? [element("pre", "notice", notice)] : []),
      this.list,
    );
    this.list.hidden = !rows.length;
    this.list.addEventListener("scroll", () => this.draw());
    this.list.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row && getSelection().isCollapsed) onChoose(this, Number(row.dataset.index));
    });
  }

  get rowsInSight() {
    return Math.floor(this.list.clientHeight / ROW_HEIGHT);
  }

  // The nodes or kernels that are lit strongly, with calls before inputs.
  get litNodes() {
    const isLit = (index) => this.relations.get(index) === "relative" && isNode(this.rows[index]);
    const isCall = (index) => Number("calls" in this.rows[index]);
    return [...this.relations.keys()].filter(isLit).sort((a, b) => isCall(b) - isCall(a));
  }

  // `relate` gives "relative", "nearby" or nothing for a row. Call `showRelatives` afterwards.
  highlight(relate, chosen) {
    this.chosen = chosen;
    this.relations = new Map();
    this.rows.forEach((row, index) => {
      const relation = relate(row, this);
      if (relation) this.relations.set(index, relation);
    });
    const all = [...this.relations.keys()];
    const close = all.filter((index) => this.relations.get(index) === "relative");
    this.relatives = close.length ? close : all;
    this.related = this.holdsKernels ? this.litNodes.length : close.length; // not lines of code
  }

  // Scroll to the chosen row, or to a relative of its phase.
  showRelatives(backward) {
    const candidates = [...this.litNodes, ...this.relatives];
    const samePhase = candidates.find((index) => !this.rows[index].backward === !backward);
    const target = [this.chosen, samePhase, candidates[0]].find((index) => index >= 0);
    if (target !== undefined) this.reveal((this.cursor = target));
    this.count.textContent = this.related ? `${this.related} related` : "";
    this.draw();
  }

  bringIntoSight() {
    if (getComputedStyle(this.root).position === "sticky") return;
    this.root.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  reveal(index) {
    const offset = index - this.list.scrollTop / ROW_HEIGHT;
    const last = this.rowsInSight - 1;
    if (offset >= 1 && offset <= last) return; // the topmost row is under the heading
    const oneStep = offset >= -2 && offset <= last + 2;
    const above = oneStep ? (offset < 1 ? 1 : last) : Math.ceil(last / 3);
    this.list.scrollTop = (index - above) * ROW_HEIGHT;
  }

  // The next row after the cursor, in either direction and round the end, that passes the test.
  next(test, step = 1) {
    const count = this.rows.length;
    const from = this.cursor < 0 && step < 0 ? 0 : this.cursor;
    for (let distance = 1; distance <= count; distance++) {
      const index = (from + step * distance + count) % count;
      if (test(this.rows[index], index)) return index;
    }
    return -1;
  }

  // Rows keep their elements while they are in sight or selected, so that a selection survives.
  draw() {
    const top = Math.floor(this.list.scrollTop / ROW_HEIGHT);
    const first = Math.max(0, top - SPARE_ROWS);
    const end = Math.min(this.rows.length, top + this.rowsInSight + SPARE_ROWS);
    const selection = getSelection();
    for (const [index, made] of this.drawn) {
      const selected = !selection.isCollapsed && selection.containsNode(made, true);
      if (selected || (index >= first && index < end)) continue;
      made.remove();
      this.drawn.delete(index);
    }
    let below = [...this.sheet.children].find((made) => Number(made.dataset.index) >= end);
    for (let index = end - 1; index >= first; index--) {
      if (!this.drawn.has(index)) {
        this.drawn.set(index, this.sheet.insertBefore(this.drawRow(index), below));
      }
      below = this.drawn.get(index);
    }
    for (const [index, made] of this.drawn) {
      made.className = `row ${this.rows[index].kind ?? "code"} ${this.relations.get(index) ?? ""}`;
      made.ariaSelected = index === this.chosen;
    }
    this.drawHeading(top);
    if (this.chosen < 0) this.list.removeAttribute("aria-activedescendant");
    else this.list.setAttribute("aria-activedescendant", `${this.id}-${this.chosen}`);
  }

  // The file and function, or the graph, that the topmost row belongs to.
  drawHeading(top) {
    const heading = this.rows.findLast((row, index) => index <= top && row.kind === "heading");
    this.within.hidden = !heading || !this.list.scrollTop;
    if (!heading || heading === this.heading) return;
    this.heading = heading;
    this.within.replaceChildren(element("b", "", heading.label ?? ""), heading.text);
  }

  drawRow(index) {
    const row = this.rows[index];
    const text = row.text.slice(0, LONGEST_ROW);
    const parts = row.kind ? [element("b", "", row.label ?? ""), text] : coloured(text);
    const made = element(
      "div",
      "",
      element("span", "gutter", row.gutter ?? ""),
      element("span", `mark ${row.mark ?? (row.faulty ? "inherited" : "")}`),
      element("span", "text", ...parts, ...(text ? [] : [element("br")])), // or copying drops it
    );
    if (row.note) {
      made.append(element("span", "note", element("bdi", "", row.note.slice(-LONGEST_ROW))));
    }
    Object.assign(made, {
      id: `${this.id}-${index}`,
      role: "option",
      title: row.whole ?? "",
      ariaPosInSet: index + 1,
      ariaSetSize: this.rows.length,
    });
    made.dataset.index = index;
    made.style.top = `${index * ROW_HEIGHT}px`;
    return made;
  }
}
