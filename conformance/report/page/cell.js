
// One cell: its findings, its panes, and the inspector of the chosen row.

async function unpack(index) {
  const bytes = Uint8Array.from(atob(byId(`view-${index}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// A row that the witness tied to a call is related by that call, and any other by its line.
function relationTo(chosen, fromSource) {
  const [calls, lines] = [new Set(chosen.calls), new Set(chosen.lines)];
  return (row, inSource) => {
    if (row.calls?.some((call) => calls.has(call))) return "relative";
    if (!row.lines?.some((line) => lines.has(line))) return null;
    return fromSource || inSource || !calls.size ? "relative" : "nearby";
  };
}

function findingBlock(text, mark) {
  const [headline, ...details] = text.split("\n");
  return element("pre", `finding ${mark}`, element("b", "", headline), "\n", details.join("\n"));
}

class CellPage {
  constructor(view, hasSource) {
    const choose = (pane, index) => this.choose(pane, index);
    this.panes = view.panes.map((pane, index) => new Pane(pane, `pane-${index}`, choose));
    this.source = hasSource ? this.panes[0] : null;
    this.current = this.panes[0];
    this.places = view.causes.flatMap((cause) => cause.places);
    this.place = -1;
    byId("rerun").textContent = view.rerun;
    byId("panes").replaceChildren(...this.panes.map((pane) => pane.root));
    byId("toggles").replaceChildren(...this.panes.map((pane) => this.toggle(pane)));
    byId("causes").replaceChildren(
      ...(view.reason ? [element("pre", "", view.reason)] : []),
      ...view.causes.map((cause) => this.causeButton(cause)),
    );
    this.resizing = new ResizeObserver(() => this.panes.forEach((pane) => pane.draw()));
    this.resizing.observe(byId("panes"));
    for (const pane of this.panes) {
      pane.list.addEventListener("focus", () => (this.current = pane));
    }
    this.begin(view.causes[0]);
  }

  close() {
    this.resizing.disconnect();
  }

  // Open on the first finding, or else on the first line that made a node.
  begin(cause) {
    const traced = this.panes.slice(1).flatMap((pane) => pane.rows).find((row) => row.lines);
    if (cause?.places.length) return this.stepFinding(1);
    if (this.current) this.choose(this.current, traced?.lines[0] ?? 0);
    if (cause) this.explain(cause);
  }

  toggle(pane) {
    const button = element("button", "badge", pane.title);
    button.ariaPressed = true;
    button.addEventListener("click", () => this.show(pane, pane.root.hidden));
    pane.toggle = button;
    return button;
  }

  show(pane, shown) {
    pane.root.hidden = !shown;
    pane.toggle.ariaPressed = shown;
    pane.draw();
  }

  causeButton(cause) {
    const button = element(
      "button",
      "cause",
      element("span", `badge ${cause.mark}`, cause.label),
      element("code", "", cause.headline),
      element("span", "dim", cause.text.split("\n")[0]),
    );
    button.addEventListener("click", () => {
      if (!cause.places.length) return this.explain(cause);
      // Each further click goes to the next of its nodes.
      const next = (cause.places.indexOf(this.places[this.place]) + 1) % cause.places.length;
      this.place = this.places.indexOf(cause.places[next]);
      this.stepFinding(0);
    });
    return button;
  }

  explain(cause) {
    const text = `${cause.label}: ${cause.headline}\n${cause.text}`;
    byId("inspector").replaceChildren(element("div", "", findingBlock(text, cause.mark)));
  }

  stepFinding(step) {
    const count = this.places.length;
    if (!count) return;
    this.place = (this.place + step + count) % count;
    const [pane, row] = this.places[this.place];
    this.choose(this.panes[pane], row);
  }

  choose(pane, index) {
    const row = pane.rows[index];
    if (!row) return;
    if (pane.root.hidden) this.show(pane, true);
    const relate = relationTo(row, pane === this.source);
    for (const each of this.panes) {
      const chosen = each === pane ? index : -1;
      each.highlight((other) => relate(other, each === this.source), chosen, isBackward(row));
      each.draw();
    }
    this.current = pane;
    pane.list.focus();
    this.inspect(row);
  }

  inspect(row) {
    const facts = (row.facts ?? []).flatMap(([name, value]) => [
      element("dt", "", name),
      element("dd", "", value),
    ]);
    const title = element("pre", "", element("b", "", row.label ?? ""), row.text);
    const findings = (row.findings ?? []).map((text) =>
      findingBlock(text, text.startsWith("new:") ? "new" : "known"),
    );
    byId("inspector").replaceChildren(
      element("div", "", title, element("dl", "", ...facts)),
      ...(findings.length ? [element("div", "", ...findings)] : []),
    );
  }

  stepRow(step) {
    const { cursor, rows } = this.current;
    this.choose(this.current, Math.max(0, Math.min(rows.length - 1, cursor + step)));
  }

  stepPane(step) {
    const shown = this.panes.filter((pane) => !pane.root.hidden);
    const pane = shown[shown.indexOf(this.current) + step];
    if (pane) this.choose(pane, Math.max(0, pane.cursor));
  }

  stepRelative(step) {
    const relatives = new Set(this.current.relatives);
    this.choose(this.current, this.current.next((_, index) => relatives.has(index), step));
  }

  find(words, step) {
    const wanted = words.toLowerCase();
    const holds = (row) => `${row.label ?? ""}${row.text} ${row.note ?? ""} ${row.facts?.[0][1] ?? ""}`
      .toLowerCase().includes(wanted);
    const index = this.current.next(holds, step);
    byId("find").ariaInvalid = index < 0;
    this.choose(this.current, index);
    byId("find").focus();
  }

  // What a key does here, if anything.
  action({ key, shiftKey, target }) {
    if (target === byId("find")) {
      return {
        Enter: () => this.find(target.value, shiftKey ? -1 : 1),
        Escape: () => this.current?.list.focus(),
      }[key];
    }
    const anywhere = {
      Escape: () => (location.hash = ""),
      n: () => this.stepFinding(1),
      p: () => this.stepFinding(-1),
      "/": () => byId("find").select(),
    };
    const inPane = target === this.current?.list && {
      ArrowDown: () => this.stepRow(1),
      ArrowUp: () => this.stepRow(-1),
      PageDown: () => this.stepRow(this.current.rowsInSight),
      PageUp: () => this.stepRow(-this.current.rowsInSight),
      End: () => this.stepRow(Infinity),
      Home: () => this.stepRow(-Infinity),
      ArrowRight: () => this.stepPane(1),
      ArrowLeft: () => this.stepPane(-1),
      r: () => this.stepRelative(1),
      R: () => this.stepRelative(-1),
    };
    return { ...anywhere, ...inPane }[key];
  }
}
