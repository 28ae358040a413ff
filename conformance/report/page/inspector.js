
// The panel below the panes: one finding in full, and the chosen row with its relatives.

const PARENTS_SHOWN = 8;

function factList(facts) {
  const entry = ([name, ...value]) => [element("dt", "", name), element("dd", "", ...value)];
  return element("dl", "", ...facts.flatMap(entry));
}

// The row's other findings, or for a line, one of each other cause.
function otherFindings(page, row, shown) {
  const others = (row?.findings ?? []).filter((each) => each !== shown);
  const kind = (each) => (row.kind ? each.number : each.cause);
  const firsts = others.filter((each) => others.find((one) => kind(one) === kind(each)) === each);
  const name = (each) => each.headline.split(" at ")[0];
  const links = firsts.map((each) => button(name(each), () => page.openFinding(each)));
  return links.length ? [["also here", ...joined(links, ", ")]] : [];
}

// Eager's stack and the node's as one list, like a diff.
function frameList(page, frames) {
  const drawn = frames.map(({ sign, place, text, line }) => {
    const short = place.split("/").slice(-2).join("/");
    const where = line === null ? short : button(short, () => page.choose(page.source, line));
    const tag = { "-": "del", "+": "ins" }[sign] ?? "div";
    const made = element(tag, "frame", `${sign} `, where, place && "  ", element("code", "", text));
    return Object.assign(made, { title: `${place}\n${text}` });
  });
  const legend = element("div", "dim", byId("inspector").dataset.legend);
  return [legend, element("div", "frames", ...drawn)];
}

function culpritCode(page, { culprit_line: line }) {
  if (line === null) return [];
  return [["its code", button(page.source.rows[line].text.trim(), () => page.choose(page.source, line))]];
}

function findingBlock(page, row, finding) {
  const { mark, name, summary, is_strict: isStrict } = finding.cause;
  const position = element("span", "badge", `${finding.number} of ${page.findings.length}`);
  position.id = "position";
  return element(
    "div",
    `finding ${mark} ${isStrict ? "strict" : ""}`,
    element("pre", "", position, element("b", "", `${mark}: ${finding.headline}`)),
    element("pre", "", finding.message),
    factList([
      ...finding.facts.flatMap((fact) => [fact, ...(fact[0] === "culprit" ? culpritCode(page, finding) : [])]),
      ...(finding.frames.length ? [["frames", ...frameList(page, finding.frames)]] : []),
      ...(mark === "known" ? [["defect", `${name}: ${summary}`]] : []),
      ...otherFindings(page, row, finding),
    ]),
  );
}

// From the source line to the row, stage by stage. Of several parents, the first is followed.
function lineage(page, pane, row) {
  const link = (text, [at, index]) => button(text, () => page.choose(page.panes[at], index));
  const rowAt = ([at, index]) => page.panes[at].rows[index];
  const why = (each) => element("span", "dim", each.origin ? `  ${each.origin}` : "");
  const steps = [[pane.title, row.label, why(row)]];
  for (let parents = row.parents; parents; parents = rowAt(parents[0]).parents) {
    const links = parents.slice(0, PARENTS_SHOWN).map((each) => link(rowAt(each).label, each));
    const more = parents.length > PARENTS_SHOWN ? ` and ${parents.length - PARENTS_SHOWN} more` : "";
    const stage = page.panes[parents[0][0]].title;
    steps.unshift([stage, ...joined(links, ", "), more, why(rowAt(parents[0]))]);
  }
  const lineLink = (index) => link(rowAt([0, index]).name.split("/").at(-1), [0, index]);
  if (row.lines) steps.unshift(["source", ...joined(row.lines.map(lineLink), ", ")]);
  if (row.callers) steps.unshift(["called from", ...joined(row.callers.map(lineLink), ", ")]);
  return steps;
}

function rowBlock(page, pane, row) {
  const steps = isNode(row) ? factList(lineage(page, pane, row)) : "";
  const isLine = pane.isSource && row.name;
  const relatives = isLine ? [["line", row.name], ...nodesOfLine(page)] : kernelsOfNode(page, pane, row);
  const block = element(
    "div",
    "chosen",
    element("pre", "", element("b", "", row.label ?? ""), row.text),
    steps && Object.assign(steps, { id: "lineage", ariaLabel: "Lineage" }),
    Object.assign(factList(relatives), { id: "relatives", ariaLabel: "Relatives" }),
    factList(row.facts ?? []),
  );
  block.tabIndex = 0;
  return block;
}

function inspect(page, pane, row, finding) {
  byId("inspector").replaceChildren(
    ...(finding ? [findingBlock(page, row, finding)] : []),
    ...(row ? [rowBlock(page, pane, row)] : []),
  );
  byId("inspector").scrollTop = 0;
  // The innermost frame that differs says most, and comes last.
  [...byId("inspector").querySelectorAll("del, ins")].at(-1)?.scrollIntoView({ block: "nearest" });
}
