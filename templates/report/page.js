"use strict";

// Users' names reach the page only as text nodes and attribute values, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const { types, words } = data;
const MAX_GRID = 120; // Types drawn at once; the filter reaches the others.
const PAGE = 100; // Operators listed at once.

const $ = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en-US");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const pairOf = (source, target) => data.pairs[source * types.length + target];
const sum = (values) => values.reduce((total, value) => total + value, 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS($("diagram").namespaceURI, tag), attributes, children);

function scaled(value, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${whole(Number((value / 1000 ** power).toPrecision(3)))} ${units[power]}`;
}

// The schema: node types are pills, and an edge type is a box with a line to each of its slots.

function drawDiagram() {
  const lines = types.flatMap((type, number) => (type.isNode ? [] : slotLines(type, number)));
  const boxes = types.map((type, number) => {
    const [x, y, width] = type.box;
    const shape = { x: x - width / 2, y: y - 13, width, height: 26, rx: type.isNode ? 13 : 4 };
    const box = svg(
      "g",
      { class: type.isNode ? "node" : "edge", "data-type": number },
      svg("title", {}, type.declaration),
      svg("rect", shape),
      svg("text", { x, y }, type.label),
    );
    box.onclick = () => openPair(number, number);
    return box;
  });
  const [width, height] = data.canvas;
  $("diagram").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("diagram").style.cssText = `max-width: ${width}px; min-width: ${0.6 * width}px`;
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

// The grid of counts.

function drawGrid() {
  const wanted = $("type-filter").value.toLowerCase();
  const found = [...types.keys()].filter((n) => types[n].declaration.toLowerCase().includes(wanted));
  // A type is shown against every other, so the filter narrows the columns only if they overflow.
  const sources = found.slice(0, MAX_GRID);
  const targets = [...new Set([...(types.length > MAX_GRID ? sources : []), ...types.keys()])].slice(0, MAX_GRID);
  const most = data.pairs.reduce((most, pair) => Math.max(most, pair.operators.length), 2);

  const head = (number, scope) => {
    const { isNode, declaration, label } = types[number];
    const attributes = { scope, class: isNode ? "node" : "", title: declaration, [`data-${scope}`]: number };
    return html("th", attributes, html("span", {}, label));
  };
  const cell = (source, target) => {
    const count = pairOf(source, target).operators.length;
    const heat = count && 7 + (53 * Math.log(count)) / Math.log(most);
    const title = `${types[source].name} → ${types[target].name}`;
    const attributes = { title, style: `--heat: ${heat}%`, "data-pair": `${source} ${target}` };
    return html("td", {}, html("button", attributes, whole(count)));
  };
  $("grid").classList.toggle("tight", sum(types.map((type) => Math.max(6, type.label.length))) > 60);
  $("grid").replaceChildren(
    html("tr", {}, html("td", { class: "hint" }, "from ↓  to →"), ...targets.map((n) => head(n, "col"))),
    ...sources.map((s) => html("tr", {}, head(s, "row"), ...targets.map((t) => cell(s, t)))),
  );
  $("grid-note").textContent =
    found.length > MAX_GRID
      ? `Showing ${MAX_GRID} of ${whole(found.length)} types. Use the filter to find the others.`
      : found.length
        ? "Click a count to open its operators."
        : "No type matches the filter.";
}

// One pair's operators.

let open = { source: 0, target: 0, shown: PAGE };

function openPair(source, target, filter = "") {
  open = { source, target, shown: PAGE };
  $("operator-filter").value = filter;
  highlight();
  drawPair();
  $("operators").scrollTop = 0;
}

function highlight() {
  const { source, target } = open;
  for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit");
  const chosen = [
    `[data-type="${source}"], [data-type="${target}"], [data-pair="${source} ${target}"]`,
    `[data-row="${source}"], [data-col="${target}"]`,
  ];
  for (const element of document.querySelectorAll(chosen.join())) element.classList.add("lit");
}

function drawPair() {
  const [source, target] = [types[open.source], types[open.target]];
  const pair = pairOf(open.source, open.target);
  const wanted = $("operator-filter").value.toLowerCase();
  const found = pair.operators
    .map((operator) => operator.map((word) => words[word]))
    .filter((texts) => texts.join(" ").toLowerCase().includes(wanted));
  const hasPictures = source.slots.length <= 2 && target.slots.length <= 2;

  $("pair-title").replaceChildren(html("span", {}, source.declaration), " → ", html("span", {}, target.declaration));
  $("pair-count").textContent = words[pair.arithmetic].replaceAll(" x ", " × ");
  $("picture-note").hidden = !hasPictures;
  const items = found.slice(0, open.shown).map(([signature, contraction, expansion, code]) => {
    const text = html(
      "div",
      {},
      html("p", {}, html("code", { class: "signature" }, signature), ` ${contraction}; ${expansion}`),
      html("p", { class: "variables" }, code.replaceAll(" -> ", " → ")),
    );
    return html("li", {}, ...(hasPictures ? [picture(signature)] : []), text);
  });
  if (!found.length && wanted) items.push(html("li", { class: "hint" }, "No operator matches the filter."));
  $("operators").replaceChildren(...items);
  $("more").hidden = found.length <= open.shown;
  $("more").textContent = `Show more (${whole(found.length - items.length)} left)`;
}

// An operator on four nodes: a cell's colour stands for the nodes that it has in shared letters.
function picture(signature) {
  const [left, right] = signature.split("->");
  const shared = [...new Set(left)].filter((letter) => right.includes(letter));
  const [hues, nodes, step] = [[222, 28, 162, 325], [0, 1, 2, 3], 11];

  const cells = (letters, x) =>
    nodes.flatMap((row) =>
      (letters.length === 2 ? nodes : [0]).map((column) => {
        const across = letters.length === 2 ? column : 1.5;
        const cell = svg("rect", { x: x + across * step, y: row * step, width: 10, height: 10, rx: 1.5 });
        if (letters[0] === letters[1] && row !== column) return cell;
        const [first, second] = shared.map((letter) => [row, column][letters.indexOf(letter)]);
        cell.style.fill = `hsl(${hues[first] ?? 258} 68% ${second === undefined ? 55 : 34 + 15 * second}%)`;
        return cell;
      }),
    );
  const arrow = svg("path", { d: "M49 21.5h14m-4-4l4 4l-4 4" });
  const frame = { width: 112, height: 43, role: "img", "aria-label": `Picture of ${signature}` };
  return svg("svg", frame, ...cells(left, 0), arrow, ...cells(right, 69));
}

// Cost, for the width and the numbers of rows that the reader gives.

function drawRowInputs() {
  const rows = types.map((type) => {
    const attributes = { type: "number", min: 0, step: 1, required: "", value: type.rows };
    const input = html("input", { ...attributes, "aria-label": `Rows of ${type.name}` });
    input.oninput = () => {
      if (input.validity.valid) type.rows = input.valueAsNumber;
      drawCosts();
    };
    return html("tr", {}, html("th", {}, type.declaration), html("td", {}, input));
  });
  const head = html("tr", {}, html("th", {}, "Type"), html("th", {}, "Rows (examples: type your own)"));
  $("rows").replaceChildren(html("thead", {}, head), ...rows);
}

// A term is a number of rows: its factor, times the least of some products of types' rows.
const rowsIn = (terms) =>
  sum(
    terms.map(([factor, ...limits]) => {
      const products = limits.map((limit) => limit.reduce((rows, n) => rows * types[n].rows, 1));
      return factor * Math.min(...products);
    }),
  );

function drawCosts() {
  if (!$("width").validity.valid) return;
  const width = $("width").valueAsNumber;
  const rows = data.costs.map(({ name, matrices, biases, multiplied, held }) => {
    const weights = matrices * width ** 2 + biases * width;
    const figures = [
      whole(weights),
      scaled(2 * width ** 2 * rowsIn(multiplied), ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]),
      scaled(4 * (weights + width * rowsIn(held)), ["B", "kB", "MB", "GB", "TB"]),
    ];
    return html("tr", {}, html("th", {}, html("code", {}, name)), ...figures.map((text) => html("td", {}, text)));
  });
  const head = ["Module", "Weights", "Work", "Memory"].map((text) => html("th", {}, text));
  $("costs").replaceChildren(html("thead", {}, html("tr", {}, ...head)), ...rows);
}

// A run's weights.

function drawWeights() {
  const module = data.weights[$("module").selectedIndex];
  const draw = (id, title, entries) => {
    const rows = entries.map(({ text, code, share, opens }) => {
      const name = html(opens ? "button" : "span", {}, `${text} `, html("code", {}, code));
      if (opens) name.onclick = () => (openPair(...opens, code), $("pair").scrollIntoView());
      const bar = html("div", { class: "share", style: `width: ${percent(share / entries[0].share || 0)}` });
      return html("tr", {}, html("td", {}, name), html("td", {}, bar), html("td", {}, percent(share)));
    });
    $(`${id}-title`).textContent = title;
    $(id).replaceChildren(...rows);
  };
  draw("heavy-operators", module.isHalo ? "Compatibility matrices" : "Operators", module.operators);
  draw("heavy-types", module.isHalo ? "Relations" : "Relations and node types, by the operators that read them", module.types);
}

document.querySelector("main").classList.toggle("wide", types.length > 20);
$("grid").onclick = ({ target }) => target.dataset.pair && openPair(...target.dataset.pair.split(" ").map(Number));
$("type-filter").oninput = () => (drawGrid(), highlight());
$("operator-filter").oninput = () => openPair(open.source, open.target, $("operator-filter").value);
$("more").onclick = () => ((open.shown *= 2), drawPair());
$("width").oninput = drawCosts;

drawDiagram();
drawGrid();
openPair(...data.opens);
drawRowInputs();
drawCosts();
if (data.weights.length) {
  $("module").replaceChildren(...data.weights.map(({ name }) => html("option", {}, name)));
  const breadths = data.weights.map((module) => module.types.length);
  $("module").selectedIndex = breadths.indexOf(Math.max(...breadths));
  $("module").onchange = drawWeights;
  drawWeights();
}
