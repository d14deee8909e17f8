// The fused graph, from top to bottom. A tensor that passes a row takes one narrow track there, however many
// layers read it later, so no edge runs behind a layer.

const NODE = { width: 136, height: 34, gap: 12, pitch: 54, trackWidth: 0, mostLetters: 20 };

/** A node for each layer, input and output. Weights are left out. */
function graphNodes() {
  const nodes = layers.map((layer) => ({ layer, sources: new Set() }));
  const inputs = [];
  const outputs = [];
  for (const tensor of tensors) {
    const sources = tensor.writers.map((layer) => nodes[layer.index]);
    if (tensor.home === "input") sources.push(inputs[inputs.push({ tensor, sources: new Set() }) - 1]);
    if (tensor.home === "output") outputs.push({ tensor, sources: new Set(sources) });
    for (const reader of tensor.readers) {
      for (const source of sources) nodes[reader.index].sources.add(source);
    }
  }
  for (const { layer, sources } of nodes) {
    if (sources.size === 0 && layer.parent !== null) sources.add(nodes[layer.parent]);
  }
  return [...inputs, ...nodes, ...outputs];
}

/** Each node goes right above its first reader, which keeps side branches short. `nodes` are in running order. */
function graphRows(nodes) {
  for (const node of nodes) {
    node.row = largest([...node.sources], (source) => source.row + 1);
    node.readers = [];
    for (const source of node.sources) source.readers.push(node);
  }
  for (const node of nodes.toReversed()) {
    const firstRow = node.readers.reduce((row, reader) => Math.min(row, reader.row), Infinity);
    if (node.readers.length > 0) node.row = firstRow - 1;
    node.lastRow = largest(node.readers, (reader) => reader.row);
  }
  const rows = Array.from({ length: largest(nodes, (node) => node.row + 1) }, () => []);
  for (const node of nodes) rows[node.row].push(node);
  return rows;
}

/** Gives each item the `x` nearest to its `wish` that keeps them apart: runs that collide move as one. */
function spread(items) {
  items.sort((a, b) => a.wish - b.wish || a.width - b.width);
  const runs = [];
  let edge = 0;
  for (const item of items) {
    item.offset = edge + item.width / 2;
    edge += item.width + NODE.gap;
    const run = { count: 1, weight: item.weight, shift: item.wish - item.offset };
    while (runs.length > 0 && runs.at(-1).shift > run.shift) {
      const last = runs.pop();
      run.shift = (run.shift * run.weight + last.shift * last.weight) / (run.weight + last.weight);
      run.weight += last.weight;
      run.count += last.count;
    }
    runs.push(run);
  }
  let next = 0;
  for (const { count, shift } of runs) {
    for (const item of items.slice(next, (next += count))) item.x = Math.round(item.offset + shift);
  }
}

const rowTop = (row) => NODE.gap + row * NODE.pitch;

/** From the bottom of the row above to the top of this one. */
function bend(fromX, toX, row) {
  const [top, bottom] = [rowTop(row - 1) + NODE.height, rowTop(row)];
  const middle = (top + bottom) / 2;
  return `C${fromX} ${middle} ${toX} ${middle} ${toX} ${bottom}`;
}

/** Gives each node its `x`, the `trunk` that its results follow, and the `branches` from its sources' trunks. */
function placeNodes(rows) {
  const extent = { left: 0, right: 0 };
  let passing = [];
  rows.forEach((nodes, row) => {
    const above = rowTop(row - 1) + NODE.height;
    const tracks = passing.filter((node) => node.lastRow > row)
      .map((node) => ({ node, wish: node.trunkX, width: NODE.trackWidth, weight: 1e-6 }));
    const boxes = nodes.map((node) => {
      const mean = total([...node.sources], (source) => source.trunkX) / Math.max(1, node.sources.size);
      return { node, wish: mean, width: NODE.width, weight: 1 };
    });
    const centre = total(boxes, (box) => box.wish) / boxes.length;
    for (const box of boxes) box.wish -= centre;
    spread([...tracks, ...boxes]);

    for (const { node, x } of boxes) {
      node.x = x;
      node.trunk = `M${x} ${rowTop(row) + NODE.height}`;
      node.branches = [...node.sources].map((source) => `M${source.trunkX} ${above}${bend(source.trunkX, x, row)}`);
    }
    for (const { node, x } of tracks) {
      if (x !== node.trunkX) node.trunk += `V${above}${bend(node.trunkX, x, row)}`;
      if (node.lastRow === row + 1) node.trunk += `V${rowTop(row) + NODE.height}`;
    }
    for (const { node, x, width } of [...tracks, ...boxes]) {
      node.trunkX = x;
      extent.left = Math.min(extent.left, x - width / 2 - NODE.gap);
      extent.right = Math.max(extent.right, x + width / 2 + NODE.gap);
    }
    passing = [...tracks, ...boxes].map((item) => item.node);
  });
  return extent;
}

/** The end of a name says more than its start. */
function shortened(text) {
  const letters = [...text];
  return letters.length > NODE.mostLetters ? `\u2026${letters.slice(1 - NODE.mostLetters).join("")}` : text;
}

function drawNode({ layer, tensor, x, row }) {
  const [name, note] = layer
    ? [layer.sources[0] ?? layer.name, joinParts(layer.kind, layer.ms !== undefined && formatTime(layer.ms))]
    : [tensor.name, tensor.type];
  const attributes = layer
    ? { class: `${layer.family} ${layer.unfused ? "unfused" : ""}`, "data-layer": layer.index }
    : { class: "other" };
  return svg("g", { ...attributes, transform: `translate(${x} ${rowTop(row)})` },
    svg("title", {}, layer ? layer.name : joinParts(name, note)),
    svg("rect", { x: -NODE.width / 2, width: NODE.width, height: NODE.height, rx: layer ? 4 : NODE.height / 2 }),
    svg("text", { y: 14 }, shortened(name)),
    svg("text", { y: 28, class: "faint" }, layer ? note : shortened(note)));
}

function drawGraph() {
  const nodes = graphNodes();
  const rows = graphRows(nodes);
  const { left, right } = placeNodes(rows);
  const drawn = new Map();
  const edges = [];
  const boxes = [];
  for (const node of nodes) {
    node.box = drawNode(node);
    node.trunkPath = svg("path", { class: "edge", d: node.trunk });
    node.branchPaths = node.branches.map((d) => svg("path", { class: "edge", d }));
    edges.push(node.trunkPath, ...node.branchPaths);
    boxes.push(node.box);
    drawn.set(node.layer, node);
  }
  const graph = document.getElementById("graph");
  const [width, height] = [right - left, rowTop(rows.length)];
  fill(graph, { width, height, viewBox: `${left} 0 ${width} ${height}` }, [edges, boxes]);

  function centre() {
    const node = drawn.get(selection.layer);
    const view = graph.parentElement;
    view.scrollTo(node.x - left - view.clientWidth / 2, rowTop(node.row) - view.clientHeight / 2);
  }

  const highlight = highlighter();
  selection.listeners.push((layer) => {
    const node = drawn.get(layer);
    const leaving = node.readers.map((reader) => reader.branchPaths[[...reader.sources].indexOf(node)]);
    const arriving = [...node.sources].map((source) => source.trunkPath);
    highlight([node.box, node.trunkPath, ...node.branchPaths, ...leaving, ...arriving]);
    if (!graph.matches(":hover")) centre();
  });
  document.getElementById("wide-graph").addEventListener("change", centre);
}
