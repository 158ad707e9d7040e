// The schema: node types are pills, and an edge type is a box with a line to each of its slots.

function drawDiagram() {
  const lines = types.flatMap((type, number) => (type.isNode ? [] : slotLines(type, number)));
  const boxes = types.map((type, number) => {
    const [x, y, width] = type.box;
    const shape = { x: x - width / 2, y: y - 13, width, height: 26, rx: type.isNode ? 13 : 4 };
    const box = svg(
      "g",
      { class: type.isNode ? "node" : "edge", "data-type": number, role: "button", tabindex: 0 },
      svg("title", {}, type.declaration),
      svg("rect", shape),
      svg("text", { x, y }, type.label),
    );
    box.onclick = () => showPair(box, number, number);
    box.addEventListener("keydown", (event) => {
      if (!["Enter", " "].includes(event.key)) return;
      event.preventDefault();
      box.onclick();
    });
    return box;
  });
  const [width, height] = data.canvas;
  $("diagram").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("diagram").style.cssText = `max-width: ${width}px; min-width: ${0.85 * width}px`;
  $("diagram").replaceChildren(...lines.sort((a, b) => a.tagName.localeCompare(b.tagName)), ...boxes);
}

function slotLines(type, number) {
  return type.slots.flatMap((node, slot) => {
    const [[x0, y0], [x1, y1]] = [type.box, types[node].box];
    const [dx, dy] = [x1 - x0, y1 - y0];
    // Lines to one node type fan out, so that each stays visible.
    const twins = type.slots.filter((other) => other === node).length;
    const turn = type.slots.slice(0, slot).filter((other) => other === node).length;
    const bend = ((turn - (twins - 1) / 2) * 36) / (Math.hypot(dx, dy) || 1);
    const [x, y] = [x0 + dx / 2 - dy * bend, y0 + dy / 2 + dx * bend];
    const line = svg("path", { d: `M${x0} ${y0}Q${x} ${y} ${x1} ${y1}`, "data-type": number });
    if (!type.roles) return [line];
    const middle = { x: (x0 + 2 * x + x1) / 4, y: (y0 + 2 * y + y1) / 4, class: "slot" };
    return [line, svg("text", middle, type.roles[slot])];
  });
}

// The same as a table, with a column for each node type, which stays legible however many there are.

function drawRelations() {
  const numbers = [...types.keys()];
  const nodes = numbers.filter((n) => types[n].isNode).slice(0, MAX_GRID);
  const opener = (number) => {
    const button = html("button", { title: types[number].declaration }, html("span", {}, types[number].label));
    button.onclick = () => showPair(button, number, number);
    return button;
  };
  const row = (edge) => {
    const { slots, operators } = types[edge];
    const [first, last] = [Math.min(...slots), Math.max(...slots)];
    const cells = nodes.map((node) => {
      const uses = slots.filter((slot) => slot === node).length;
      const reach = `${first < node && node <= last ? "left" : ""} ${first <= node && node < last ? "right" : ""}`;
      const dot = html("span", { class: "dot", role: "img", "aria-label": `${uses} × ${types[node].name}` }, uses > 1 ? uses : "");
      return html("td", { class: `joint ${reach}` }, uses ? dot : "");
    });
    const figures = [html("td", {}, whole(operators)), html("td", { "data-matrices": operators })];
    return html("tr", { "data-type": edge }, html("th", { scope: "row" }, opener(edge)), ...cells, ...figures);
  };
  const edges = numbers.filter((n) => !types[n].isNode);
  const rows = new Map(edges.map((edge) => [edge, row(edge)]));

  // The first click on a heading sorts in its usual `order`, and the next in reverse.
  const head = (text, order, compare) => {
    const button = html("button", { class: "sort" }, text);
    const cell = html("th", { scope: "col" }, button);
    button.onclick = () => {
      const isAscending = (cell.ariaSort === order) === (order === "descending");
      for (const other of cell.parentElement.cells) other.ariaSort = null;
      cell.ariaSort = isAscending ? "ascending" : "descending";
      const sorted = [...edges].sort((a, b) => (isAscending ? compare(a, b) : compare(b, a)));
      $("relations").append(...sorted.map((edge) => rows.get(edge)));
    };
    return cell;
  };
  const byName = (a, b) => types[a].name.localeCompare(types[b].name);
  const byCost = (a, b) => types[a].operators - types[b].operators;
  const costs = ["Operators", "Weights"].map((text) => head(text, "descending", byCost));
  const pills = nodes.map((node) => html("th", { scope: "col", class: "node", "data-type": node }, opener(node)));
  $("relations").classList.toggle("tight", sum(nodes.map((node) => types[node].label.length + 3)) > 70);
  $("relations").replaceChildren(html("tr", {}, head("Edge type", "ascending", byName), ...pills, ...costs), ...rows.values());
  tabStop($("relations"));
}
