
// One cell: its causes, its panes, and which row and finding are chosen.

async function unpack(index) {
  const bytes = Uint8Array.from(atob(byId(`view-${index}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const rowName = (pane, index) => pane.rows[index].name ?? String(index);

class CellPage {
  constructor(view, { case: name, pipeline }) {
    Object.assign(this, { view, name, pipeline, path: `${name}/${pipeline}` });
    const choose = (pane, index) => this.choose(pane, index);
    this.panes = view.panes.map((pane, index) =>
      new Pane(pane, `pane-${index}`, view.has_source && index === 0, choose));
    this.source = view.has_source ? this.panes[0] : null;
    this.causes = view.causes;
    this.findings = view.findings.map((each, index) => this.placed(each, index + 1));
    byId("rerun").textContent = view.rerun;
    byId("panes").replaceChildren(...this.panes.map((pane) => pane.root));
    byId("toggles").replaceChildren(...this.panes.map((pane) => this.toggle(pane)));
    byId("causes").replaceChildren(...this.causes.map((cause, index) => this.option(cause, index)));
    this.resizing = new ResizeObserver(() => this.panes.forEach((pane) => pane.draw()));
    this.resizing.observe(byId("panes"));
    for (const pane of this.panes) {
      pane.list.addEventListener("focus", () => (this.current = pane));
    }
  }

  close() {
    this.resizing.disconnect();
  }

  // Tell the finding's cause, node and line about it. New findings come first, and so mark a row.
  placed(data, number) {
    const finding = { ...data, number, cause: this.causes[data.cause] };
    (finding.cause.findings ??= []).push(finding);
    const onNode = finding.place && this.panes[finding.place[0]].rows[finding.place[1]];
    for (const row of new Set([onNode, this.source?.rows[finding.line]].filter(Boolean))) {
      (row.findings ??= []).push(finding);
      row.mark ??= finding.cause.mark;
    }
    return finding;
  }

  // Show what the address asks for. With no wish, that is the first finding or the first node's line.
  restore({ pane: title, row: name, finding: number, hide }) {
    const hidden = hide?.split(",") ?? [];
    updateHints();
    this.panes.forEach((pane, index) => this.show(pane, !hidden.includes(String(index))));
    const indexIn = (pane) => pane.rows.findIndex((_, each) => rowName(pane, each) === name);
    const pane = this.panes.find((each) => each.title === title && indexIn(each) >= 0);
    const index = pane ? indexIn(pane) : -1;
    const finding = this.findings[number - 1];
    // A cell that broke has no source, and only hands the line on to the next pipeline.
    this.line = !this.source && title === "source" ? name : undefined;
    const lacksRow = title && index < 0 && !this.line;
    const lost = (lacksRow && `no row ${name} in ${title}`) || (number && !finding && `no finding ${number}`);
    const notices = [lost && `This cell has ${lost}.`, this.view.notice];
    byId("notice").textContent = notices.filter(Boolean).join("\n\n");
    if (index >= 0) {
      const here = pane.rows[index].findings;
      return this.choose(pane, index, null, here?.includes(finding) ? finding : here?.[0]);
    }
    if (this.findings.length) return this.openFinding(finding ?? this.findings[0], null);
    const traced = this.panes.slice(1).flatMap((each) => each.rows).find((row) => row.lines);
    this.choose(this.panes.find((each) => each.rows.length), traced?.lines[0] ?? 0, null);
  }

  remember(how) {
    const { pane, index, finding } = this.chosen;
    const row = pane?.rows[index];
    const hide = this.panes.flatMap((each, at) => (each.root.hidden ? [at] : [])).join();
    const fields = { pane: pane?.title, row: row && rowName(pane, index), finding: finding?.number, hide };
    const what = row && `${row.name?.split("/").at(-1) ?? `row ${index}`} in ${pane.title}`;
    const titles = [finding && `finding ${finding.number}`, what, `${this.name} [${this.pipeline}]`];
    remember(addressOf(this.path, fields), titles, how);
    this.linkPipelines(row?.lines?.[0] ?? finding?.line);
  }

  // The other pipelines open at the same line, once the reader has chosen anything.
  linkPipelines(index) {
    const line = this.source?.rows[index]?.name ?? this.line;
    const fields = line && location.hash.includes("?") ? { pane: "source", row: line } : {};
    for (const link of byId("siblings").children) link.href = addressOf(link.dataset.path, fields);
  }

  // For a cell that opens with no row chosen, or with that row's pane put away.
  takeFocus() {
    const parts = [this.chosen.pane?.list, byId("causes"), byId("notice"), byId("back")];
    parts.find((each) => each?.checkVisibility()).focus({ preventScroll: true });
  }

  toggle(pane) {
    const flip = () => {
      this.show(pane, pane.root.hidden);
      pane.bringIntoSight();
      this.remember("push");
    };
    return (pane.toggle = button(pane.title, flip, "badge"));
  }

  show(pane, shown) {
    pane.root.hidden = !shown;
    pane.toggle.ariaPressed = shown;
    updateHints();
    pane.draw();
  }

  option(cause, index) {
    cause.option = element(
      "div",
      "cause",
      element("span", `badge ${cause.mark} ${cause.is_strict ? "strict" : ""}`, cause.mark),
      element("span", "count", String(cause.findings.length)),
      ...(cause.name ? [element("code", "", cause.name)] : []),
      element("span", "dim", cause.headline),
    );
    Object.assign(cause.option, { id: `cause-${index}`, role: "option", title: cause.headline });
    cause.option.addEventListener("click", () => this.nextOf(cause));
    return cause.option;
  }

  // Its first finding, and each further time the next.
  nextOf({ findings }) {
    this.openFinding(findings[(findings.indexOf(this.chosen.finding) + 1) % findings.length]);
  }

  stepCause(step) {
    const at = this.causes.indexOf(this.chosen.finding?.cause);
    const cause = this.causes[Math.max(0, Math.min(this.causes.length - 1, at + step))];
    this.openFinding(cause.findings[0], "replace");
    byId("causes").focus();
  }

  // From the one that was last shown, even if the reader has looked at other rows since.
  stepFinding(step) {
    const count = this.findings.length;
    const from = this.lastFinding?.number ?? (step > 0 ? 0 : 1);
    if (count) this.openFinding(this.findings[(from - 1 + step + count) % count]);
  }

  openFinding(finding, how = "push") {
    const [pane, index] = finding.place ?? [];
    this.choose(this.panes[pane], index, how, finding);
  }

  // A finding without a node or a line comes with no pane.
  choose(pane, index, how = "push", finding = pane?.rows[index].findings?.[0]) {
    const row = pane?.rows[index];
    this.chosen = { pane, index, finding };
    this.lastFinding = finding ?? this.lastFinding;
    this.markCause(finding?.cause);
    if (how && pane?.root.hidden) this.show(pane, true);
    const relate = relationTo(this, row ?? {}, pane === this.source);
    for (const each of this.panes) each.highlight(relate, each === pane ? index : -1);
    inspect(this, pane, row, finding); // before scrolling, as the panes get the height that it leaves
    for (const each of this.panes) each.showRelatives(row?.backward);
    this.current = pane ?? this.current;
    pane?.list.focus({ preventScroll: true });
    pane?.bringIntoSight();
    this.remember(how);
  }

  markCause(cause) {
    for (const each of this.causes) each.option.ariaSelected = each === cause;
    if (cause) byId("causes").setAttribute("aria-activedescendant", cause.option.id);
    else byId("causes").removeAttribute("aria-activedescendant");
    cause?.option.scrollIntoView({ block: "nearest" });
  }

  stepRow(step) {
    const { cursor, rows } = this.current;
    this.choose(this.current, Math.max(0, Math.min(rows.length - 1, cursor + step)), "replace");
  }

  stepPane(step) {
    const shown = this.panes.filter((pane) => !pane.root.hidden && pane.rows.length);
    const pane = shown[shown.indexOf(this.current) + step];
    if (pane) this.choose(pane, Math.max(0, pane.cursor), "replace");
  }

  stepRelative(step) {
    const relatives = new Set(this.current.relatives);
    const index = this.current.next((_, each) => relatives.has(each), step);
    if (index >= 0) this.choose(this.current, index, "replace");
  }

  // A `file:line` of the source; else text, in this pane and then in the others.
  find(words, step) {
    const wanted = words.trim().toLowerCase();
    const isLine = (row) => `/${row.name}`.toLowerCase().endsWith(`/${wanted}`) ||
      (wanted.startsWith("/") && wanted.endsWith(`/${row.name}`.toLowerCase()));
    const hasText = (row) =>
      `${row.label ?? ""}${row.text} ${row.whole ?? ""} ${row.kind ? (row.name ?? "") : ""}`
        .toLowerCase().includes(wanted);
    const searches = [[this.source, isLine], ...[this.current, ...this.panes].map((each) => [each, hasText])];
    const [pane, test] = searches.find(([each, matches]) => each?.rows.some(matches)) ?? [];
    // The report holds none of torch's source, but a line of it may be a culprit's.
    const blames = ({ facts }) => facts.some(([name, text]) => name === "culprit" && text.toLowerCase().includes(wanted));
    const finding = pane ? null : this.findings.find(blames);
    const missing = /\.py:\d+$/.test(wanted) ? "No function that ran has that line" : "Not found";
    byId("unfound").textContent = pane || finding ? "" : missing;
    if (finding) this.openFinding(finding);
    if (pane) this.choose(pane, pane.next(test, step));
    byId("find").focus();
  }

  // What a key does here, if anything.
  action({ key, shiftKey, target }) {
    if (target === byId("find")) {
      return {
        Enter: () => this.find(target.value, shiftKey ? -1 : 1),
        Escape: () => (this.current?.list ?? byId("back")).focus(),
      }[key];
    }
    const anywhere = {
      Escape: () => byId("back").click(),
      n: () => this.stepFinding(1),
      p: () => this.stepFinding(-1),
      "/": () => byId("find").select(),
    };
    const inCauses = target === byId("causes") && {
      ArrowDown: () => this.stepCause(1),
      ArrowUp: () => this.stepCause(-1),
      Enter: () => this.openFinding(this.chosen.finding ?? this.findings[0]),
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
    return { ...anywhere, ...inCauses, ...inPane }[key];
  }
}
