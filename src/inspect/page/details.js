// Everything about the selected layer.

const REASONS = {
  unfused: "Not fused", unchained: "Not chained", float32: "Stays in float32", unquantized: "Not quantised",
};

const linkTo = (layer) => html("button", { "data-layer": layer.index, title: layer.name }, `#${layer.index}`);

function describeUse(use, direction, neighbours) {
  const tensor = tensors[use.tensor];
  const links = [...new Set(tensor[neighbours])].flatMap((layer) => [" ", linkTo(layer)]);
  const isNamed = tensor.home === "input" || tensor.home === "output";
  const notes = joinParts(
    isNamed ? `${tensor.home} ${tensor.name}` : tensor.home === "constant" && tensor.home,
    tensor.bytes > 0 && formatBytes(tensor.bytes),
    use.access !== "dense" && use.access,
    links.length > 0 && direction);
  return html("li", { title: tensor.name }, tensor.type, " ", html("small", {}, notes, links));
}

function factsOf(layer) {
  const seconds = layer.ms / 1000;
  const hasRates = seconds > 0;
  return {
    Kind: layer.kind,
    Tactic: layer.tactic.replaceAll(",", ", "),
    Precision: layer.precision,
    Layout: layer.layout,
    Within: layer.parent !== null && linkTo(layers[layer.parent]),
    Time: timing && (layer.launches === 0 ? "did not run" : joinParts(
      formatTime(layer.ms), layersMs > 0 && `${formatShare(layer.ms / layersMs)} of all`,
      layer.launches > 1 && `${layer.launches} launches`)),
    Roofline: layer.shareOfRoof !== undefined &&
      `${formatShare(layer.shareOfRoof)} of the ${layer.roof.bound} roof, which allows ${formatTime(layer.roof.ms)}`,
    Work: layer.operations > 0 &&
      joinParts(formatCount(layer.operations, "op"), hasRates && formatCount(layer.operations / seconds, "op/s")),
    Traffic: layer.bytes > 0 &&
      joinParts(formatBytes(layer.bytes), hasRates && formatCount(layer.bytes / seconds, "B/s")),
  };
}

function drawDetails(layer) {
  const list = (title, items) => (items.length > 0 ? [html("h4", {}, title), html("ul", {}, items)] : []);
  const reasons = Object.entries(REASONS).filter(([key]) => layer[key])
    .map(([key, title]) => html("p", { class: "reason" }, html("b", {}, `${title}: `), `${layer[key]}.`));
  const facts = Object.entries(factsOf(layer)).filter(([, value]) => value)
    .flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  replaceChildren(document.getElementById("details"),
    html("h3", {}, layer.name),
    html("dl", {}, facts),
    reasons,
    list("Source nodes", layer.sources.map((source) => html("li", { class: "source" }, source))),
    list("Reads", layer.reads.map((use) => describeUse(use, "from", "writers"))),
    list("Writes", layer.writes.map((use) => describeUse(use, "to", "readers"))));
}
