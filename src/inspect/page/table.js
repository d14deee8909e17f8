// The list of layers, which sorts and filters. Only the rows near the view exist, which keeps it quick.

const ROW_HEIGHT = 24;
const SPARE_ROWS = 30;
const longestMs = largest(layers, (layer) => layer.ms ?? 0);

const COLUMNS = [
  { title: "#", width: 46, key: (layer) => layer.index, style: "number" },
  { title: "Layer", key: (layer) => layer.name, style: "name" },
  { title: "Kind", width: 96, key: (layer) => layer.kind, style: "kind" },
  { title: "Tactic", width: 96, key: (layer) => layer.tactic, format: (tactic) => tactic.split("(")[0] },
  { title: "Precision", width: 80, key: (layer) => layer.precision },
  { title: "Layout", width: 98, key: (layer) => layer.layout },
  ...(timing ? [
    {
      title: "Time", width: 68, key: (layer) => layer.ms, format: formatTime,
      bar: (layer) => layer.ms / longestMs, style: "number", isMeasure: true,
    },
    {
      title: "Of roof", width: 64, key: (layer) => layer.shareOfRoof, format: formatShare,
      bar: (layer) => layer.shareOfRoof, style: "number", isMeasure: true,
      hint: "The layer's speed, as a share of what the roofline allows",
    },
    {
      title: "Gap", width: 68, key: (layer) => layer.msAboveRoof, format: formatTime, style: "number", isMeasure: true,
      hint: "The time that it would save at the roofline",
    },
  ] : []),
];

function drawRow(layer) {
  const cells = COLUMNS.map((column) => {
    const value = column.key(layer);
    if (value === undefined) return html("td");
    const text = column.format ? column.format(value) : String(value);
    const cell = html("td", { class: column.style ?? "", title: column.isMeasure ? "" : value }, text);
    if (column.bar) {
      cell.classList.add("bar");
      cell.style.setProperty("--share", `${Math.min(1, column.bar(layer) || 0) * 100}%`);
    }
    return cell;
  });
  const style = [layer.family, layer.unfused && "unfused", layer === selection.layer && "selected"];
  return html("tr", { class: style.filter(Boolean).join(" "), "data-layer": layer.index }, cells);
}

function drawSpacer(rows) {
  const spacer = html("tr", { "aria-hidden": true });
  spacer.style.height = `${rows * ROW_HEIGHT}px`;
  return spacer;
}

/** Layers that lack the value come last either way. */
function ordering(column, direction) {
  return (a, b) => {
    const [x, y] = [column.key(a), column.key(b)];
    if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
    return x < y ? -direction : x > y ? direction : 0;
  };
}

function drawTable() {
  const table = document.getElementById("layers");
  const filter = document.getElementById("filter");
  const onlyUnfused = document.getElementById("only-unfused");
  const scroller = table.parentElement;
  const texts = layers.map((layer) =>
    [layer.name, layer.kind, layer.tactic, layer.precision, layer.layout, layer.sources]
      .flat().join("\n").toLowerCase());
  let sorting = { column: COLUMNS[0], direction: 1 };
  let shown = [];

  const headings = COLUMNS.map((column) => {
    const heading = html("th", { class: column.style === "number" ? "number" : "", title: column.hint ?? "" },
      html("button", {}, column.title));
    heading.style.width = column.width ? `${column.width}px` : "";
    heading.addEventListener("click", () => {
      const direction = sorting.column === column ? -sorting.direction : column.isMeasure ? -1 : 1;
      sorting = { column, direction };
      update();
    });
    return heading;
  });

  function drawRows() {
    const clamped = (row) => Math.max(0, Math.min(shown.length, Math.round(row)));
    const end = clamped((scroller.scrollTop + scroller.clientHeight) / ROW_HEIGHT + SPARE_ROWS);
    const first = clamped(end - scroller.clientHeight / ROW_HEIGHT - 2 * SPARE_ROWS);
    replaceChildren(table.tBodies[0],
      drawSpacer(first), shown.slice(first, end).map(drawRow), drawSpacer(shown.length - end));
  }

  function reveal(layer) {
    const top = shown.indexOf(layer) * ROW_HEIGHT;
    // The heading takes a row of the view.
    const least = top + 2 * ROW_HEIGHT - scroller.clientHeight;
    if (top >= 0) scroller.scrollTop = Math.max(least, Math.min(top, scroller.scrollTop));
    drawRows();
  }

  function update() {
    const words = filter.value.toLowerCase().split(" ").filter(Boolean);
    shown = layers
      .filter((layer) => layer.unfused || !onlyUnfused.checked)
      .filter((layer) => words.every((word) => texts[layer.index].includes(word)))
      .sort(ordering(sorting.column, sorting.direction));
    scroller.scrollTop = 0;
    drawRows();
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[COLUMNS.indexOf(sorting.column)].ariaSort = sorting.direction > 0 ? "ascending" : "descending";
    const share = layersMs > 0 && `${formatShare(total(shown, (layer) => layer.ms ?? 0) / layersMs)} of the time`;
    document.getElementById("shown").textContent =
      shown.length < layers.length ? joinParts(`${shown.length} of ${layers.length}`, share) : "";
  }

  table.tHead.rows[0].append(...headings);
  filter.addEventListener("input", update);
  onlyUnfused.addEventListener("change", update);
  scroller.addEventListener("scroll", drawRows);
  new ResizeObserver(drawRows).observe(scroller);
  scroller.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const next = step && shown[shown.indexOf(selection.layer) + step];
    if (!next) return;
    event.preventDefault();
    selection.set(next);
  });
  selection.listeners.push(reveal);
  update();
}
