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

const byId = (id) => document.getElementById(id);
const isBackward = (row) => row.gutter === "bwd";

// Strings become text nodes, so nothing in a report is ever read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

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
  constructor({ title, subtitle, rows }, id, onChoose) {
    Object.assign(this, { title, rows, id, cursor: -1, chosen: -1, relations: new Map() });
    this.sheet = element("div", "sheet");
    this.sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    // Code scrolls sideways. A node's row is cut short instead, to keep its annotation in sight.
    const widest = rows.reduce((width, row) => Math.max(width, row.kind ? 0 : row.text.length), 0);
    this.sheet.style.minWidth = `${Math.min(widest, LONGEST_ROW) + 9}ch`;
    this.list = element("div", "list", this.sheet);
    Object.assign(this.list, { tabIndex: 0, role: "listbox", ariaLabel: title });
    this.count = element("span", "count");
    const heading = element("h2", "", title, element("span", "dim", subtitle), this.count);
    this.root = element("section", "pane card", heading, this.list);
    this.list.addEventListener("scroll", () => this.firstToDraw !== this.drawn && this.draw());
    this.list.addEventListener("mousedown", (event) => {
      const row = event.target.closest(".row");
      if (!row) return;
      event.preventDefault();
      onChoose(this, Number(row.dataset.index));
    });
  }

  get rowsInSight() {
    return Math.floor(this.list.clientHeight / ROW_HEIGHT);
  }

  get firstToDraw() {
    return Math.max(0, Math.floor(this.list.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
  }

  // `relate` gives "relative", "nearby" or nothing for a row. Call `draw` afterwards.
  highlight(relate, chosen, backward) {
    this.chosen = chosen;
    this.relations = new Map();
    this.rows.forEach((row, index) => {
      const relation = relate(row);
      if (relation) this.relations.set(index, relation);
    });
    const all = [...this.relations.keys()];
    const close = all.filter((index) => this.relations.get(index) === "relative");
    this.relatives = close.length ? close : all;
    this.related = close.length;
    const samePhase = this.relatives.find((index) => isBackward(this.rows[index]) === backward);
    const target = chosen >= 0 ? chosen : (samePhase ?? this.relatives[0]);
    if (target !== undefined) this.reveal((this.cursor = target));
  }

  reveal(index) {
    const offset = index - this.list.scrollTop / ROW_HEIGHT;
    const last = this.rowsInSight - 1;
    if (offset >= 0 && offset <= last) return;
    const oneStep = offset >= -2 && offset <= last + 2;
    const above = oneStep ? (offset < 0 ? 0 : last) : Math.floor(last / 3);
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

  draw() {
    const first = (this.drawn = this.firstToDraw);
    const shown = this.rows.slice(first, first + this.rowsInSight + 2 * SPARE_ROWS);
    this.count.textContent = this.related ? `${this.related} related` : "";
    this.sheet.replaceChildren(...shown.map((row, offset) => this.drawRow(row, first + offset)));
    if (this.chosen < 0) this.list.removeAttribute("aria-activedescendant");
    else this.list.setAttribute("aria-activedescendant", `${this.id}-${this.chosen}`);
  }

  drawRow(row, index) {
    const text = row.text.slice(0, LONGEST_ROW);
    const parts = row.kind ? [element("b", "", row.label ?? ""), text] : coloured(text);
    const made = element(
      "div",
      `row ${row.kind ?? "code"} ${this.relations.get(index) ?? ""}`,
      element("span", "gutter", row.gutter ?? ""),
      element("span", `mark ${row.mark ?? ""}`),
      element("span", "text", ...parts),
    );
    if (row.note) made.append(element("span", "note", row.note.slice(0, LONGEST_ROW)));
    Object.assign(made, {
      id: `${this.id}-${index}`,
      role: "option",
      ariaSelected: index === this.chosen,
      ariaPosInSet: index + 1,
      ariaSetSize: this.rows.length,
    });
    made.dataset.index = index;
    made.style.top = `${index * ROW_HEIGHT}px`;
    return made;
  }
}
