
// Which rows light up with the chosen one, and the panel's list of them.

const NODES_LISTED = 12;

const isNode = (row) => row.kind === "node";

const holds = (page, kernel, node) => kernel.parents?.some(([at, index]) => page.panes[at].rows[index] === node);

// A row that the witness tied to a call is related by that call, and any other by its line.
function relationTo(page, chosen, fromSource) {
  const [calls, lines] = [new Set(chosen.calls), new Set(chosen.lines)];
  const callers = new Set(chosen.callers);
  return (row, pane) => {
    // A backward node shares its call with the forward one, but seldom its kernel.
    if (pane.holdsKernels && chosen.backward && !row.backward) {
      return holds(page, row, chosen) ? "relative" : null;
    }
    if (row.calls?.some((call) => calls.has(call))) return "relative";
    if (fromSource && row.callers?.some((line) => lines.has(line))) return "relative";
    if (pane.isSource && callers.has(row.lines?.[0]) && !lines.has(row.lines[0])) return "nearby";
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

// Each stage's nodes or kernels that come from the chosen line or from what it calls, with the backward apart.
function nodesOfLine(page) {
  return page.panes.filter((pane) => pane.rows.some(isNode)).flatMap((pane) => {
    const lit = pane.litNodes;
    const [forward, backward] = [false, true].map((phase) =>
      lit.filter((index) => Boolean(pane.rows[index].backward) === phase));
    return [
      ...(forward.length ? [[pane.title, nodeLinks(page, pane, forward)]] : []),
      ...(backward.length ? [[`${pane.title}, bwd`, nodeLinks(page, pane, backward)]] : []),
      ...(lit.length ? [] : [[pane.title, element("span", "dim", "none")]]),
    ];
  });
}

// The kernels that compute the chosen node, or else those of its call.
function kernelsOfNode(page, pane, row) {
  if (pane.holdsKernels || !row.calls) return [];
  return page.panes.filter((kernels) => kernels.holdsKernels).map((kernels) => {
    const lit = kernels.litNodes;
    const own = lit.filter((index) => holds(page, kernels.rows[index], row));
    const isLowered = lit.some((index) => page.panes[kernels.rows[index].parents?.[0][0]] === pane);
    const remark = isLowered && !own.length ? "  of the same call; none computes this node" : "";
    const links = lit.length ? nodeLinks(page, kernels, own.length ? own : lit) : "none";
    return [kernels.title, links, element("span", "dim", remark)];
  });
}
