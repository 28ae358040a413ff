
// Which rows light up with the chosen one, and the panel's list of them.

const NODES_LISTED = 12;

const isNode = (row) => row.kind === "node";

const holds = (page, kernel, node) => kernel.parents?.some(([at, index]) => page.panes[at].rows[index] === node);

// A row that the witness tied to a call is related by that call, and any other by its line.
function relationTo(page, chosen, fromSource) {
  const [calls, lines] = [new Set(chosen.calls), new Set(chosen.lines)];
  return (row, pane) => {
    // A backward node shares its call with the forward one, but seldom its kernel.
    if (pane.holdsKernels && chosen.backward && !row.backward) {
      return holds(page, row, chosen) ? "relative" : null;
    }
    if (row.calls?.some((call) => calls.has(call))) return "relative";
    if (!row.lines?.some((line) => lines.has(line))) return null;
    return fromSource || pane.isSource || !calls.size ? "relative" : "nearby";
  };
}

// A link to each of these rows. A long list begins folded.
function nodeLinks(page, pane, indices) {
  const link = (index) => button(pane.rows[index].label, () => page.choose(pane, index));
  const list = element("span", "", ...joined(indices.slice(0, NODES_LISTED).map(link), ", "));
  const unfold = () => {
    list.replaceChildren(...joined(indices.map(link), ", "));
    list.children[NODES_LISTED].focus();
  };
  const more = indices.length - NODES_LISTED;
  if (more > 0) list.append(" ", button(`and ${more} more`, unfold));
  return list;
}

// Each stage's nodes or kernels that come from the chosen line, with the backward apart.
function nodesOfLine(page) {
  return page.panes.filter((pane) => pane.rows.some(isNode)).flatMap((pane) => {
    const lit = pane.litNodes;
    const [forward, backward] = [false, true].map((phase) =>
      lit.filter((index) => Boolean(pane.rows[index].backward) === phase));
    const gaps = pane.holdsKernels ? mappingGaps(page, {}) : [];
    return [
      ...(forward.length ? [[pane.title, nodeLinks(page, pane, forward)]] : []),
      ...(backward.length ? [[`${pane.title}, bwd`, nodeLinks(page, pane, backward)]] : []),
      ...(lit.length || gaps.length ? [] : [[pane.title, element("span", "dim", "none")]]),
      ...gaps.map((text) => ["unmapped", text]),
    ];
  });
}

// What Inductor's mapping lacks in the graphs of the chosen row's relatives; for a node, in its phase.
function mappingGaps(page, chosen) {
  const lit = page.panes.flatMap((pane) => pane.litNodes.map((index) => pane.rows[index]));
  const counts = (row) => !isNode(chosen) || !row.backward === !chosen.backward;
  const gaps = [chosen, ...lit].filter((row) => row.unmapped && counts(row));
  return [...new Set(gaps.map((row) => row.unmapped))];
}

// The kernels of the chosen node's call, or why none lights up.
function kernelsOfNode(page, pane, row) {
  const kernels = page.panes.find((each) => each.holdsKernels);
  if (!kernels || kernels === pane || !(row.calls || row.unmapped)) return [];
  const lit = kernels.litNodes;
  const own = lit.filter((index) => holds(page, kernels.rows[index], row));
  if (own.length) return [["kernels", nodeLinks(page, kernels, own)]];
  const gaps = mappingGaps(page, row);
  const isLowered = lit.some((index) => page.panes[kernels.rows[index].parents?.[0][0]] === pane);
  const remark = element("span", "dim", isLowered ? "  of the same call; none is mapped to this node" : "");
  return [
    ...(lit.length ? [["kernels", nodeLinks(page, kernels, lit), remark]] : []),
    ...(lit.length || gaps.length ? [] : [["kernels", "none is mapped to this node"]]),
    ...gaps.map((text) => ["unmapped", text]),
  ];
}
