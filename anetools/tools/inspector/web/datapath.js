// A task's path through the chip: its operands, the stages of its engine, and its result.

function datapathDiagram({ operands, engine, stages, result }) {
  const stage = ([name, does]) => h(`li.${does ? "" : "idle"}`, h("span", name), h("b", does));
  return h(
    "div.datapath",
    h("div.ports.in", operands.map(portBox)),
    h("div.engine", h("h4", engine), h("ol", stages.map(stage))),
    h("div.ports.out", portBox(result)),
  );
}

function portBox([name, memory, place, details]) {
  const isKernel = name === "coefficients";
  const route = isKernel ? "weights" : memory.toLowerCase();
  const way = memory === "DRAM" ? `${isKernel ? "kernel" : "tile"} DMA` : memory;
  return h(
    `div.port.${route}`,
    h("h4", name, h("span", way)),
    place && h("code", place),
    details.map((line) => h("div.faint", line)),
  );
}
