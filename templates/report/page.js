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

// A table of buttons is one tab stop, and the arrow keys move within it.

function tabStop(table, button = table.querySelector("button")) {
  for (const other of table.querySelectorAll("button:not([tabindex='-1'])")) other.tabIndex = -1;
  if (button) button.tabIndex = 0;
}

function onArrows(table) {
  table.addEventListener("focusin", ({ target }) => {
    tabStop(table, target);
    if (target.matches(":focus-visible")) reveal(table, target.closest("td, th"));
  });
  table.onkeydown = (event) => {
    const cell = event.target.closest("td, th");
    const across = [...cell.parentElement.cells];
    const down = [...table.rows].map((row) => row.cells[cell.cellIndex]);
    const ways = {
      ArrowRight: across.slice(cell.cellIndex + 1),
      ArrowLeft: across.slice(0, cell.cellIndex).reverse(),
      ArrowDown: [...down.slice(down.indexOf(cell) + 1), ...[...table.rows].slice(cell.parentElement.rowIndex + 1)],
      ArrowUp: [...down.slice(0, down.indexOf(cell)).reverse(), ...(across[0] === cell ? [table.rows[0]] : [])],
      Home: across,
      End: [...across].reverse(),
    };
    if (!Object.hasOwn(ways, event.key)) return;
    event.preventDefault();
    ways[event.key].find((next) => next.querySelector("button"))?.querySelector("button").focus({ preventScroll: true });
  };
}

// Scroll a cell clear of its table's first row and column, which stay in place over the others.
function reveal(table, cell) {
  const { width, height } = table.rows[0].cells[0].getBoundingClientRect();
  const [top, left] = [cell.parentElement.rowIndex ? height : 0, cell.cellIndex ? width : 0];
  table.parentElement.style.scrollPadding = `${top + 6}px 4px 4px ${left + 6}px`;
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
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
    const said = `${types[source].name} to ${types[target].name}: ${whole(count)} operator${count === 1 ? "" : "s"}`;
    const attributes = { title, "aria-label": said, style: `--heat: ${heat}%`, "data-pair": `${source} ${target}` };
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
        ? "Click a count to open its operators, or move with the arrow keys and press Enter."
        : "No type matches the filter.";
  const { scrollWidth, clientWidth, scrollHeight, clientHeight } = $("grid").parentElement;
  if (scrollWidth > clientWidth || scrollHeight > clientHeight) $("grid-note").append(" The grid scrolls.");
}

// One pair's operators.

let open = { source: 0, target: 0, shown: PAGE };

function openPair(source, target, filter = "") {
  open = { source, target, shown: PAGE };
  $("operator-filter").value = filter;
  highlight();
  drawPair();
  $("operators").scrollTop = 0;
  countBelow();
}

// Open a pair from a `control`. If the panel is out of view, go there, and offer the way back.
function showPair(control, ...pair) {
  openPair(...pair);
  const { top, bottom } = $("pair").getBoundingClientRect();
  $("back").hidden = top < innerHeight - 150 && bottom > 300;
  if ($("back").hidden) return $("pair-title").scrollIntoView({ block: "nearest" });
  const before = scrollY;
  $("pair").scrollIntoView();
  $("back").focus({ preventScroll: true });
  $("back").onclick = () => {
    $("back").hidden = true;
    scrollTo(0, before);
    control.focus({ preventScroll: true });
  };
}

function highlight() {
  const { source, target } = open;
  for (const element of document.querySelectorAll(".lit")) element.classList.remove("lit");
  const chosen = [
    `[data-type="${source}"], [data-type="${target}"], [data-pair="${source} ${target}"]`,
    `[data-row="${source}"], [data-col="${target}"]`,
  ];
  if (source === target && types[source].isNode) {
    chosen.push(...[...types.keys()].filter((n) => types[n].slots.includes(source)).map((n) => `[data-type="${n}"]`));
  }
  for (const element of document.querySelectorAll(chosen.join())) element.classList.add("lit");
  tabStop($("grid"), $("grid").querySelector("button.lit") ?? undefined);
}

function countBelow() {
  const { bottom } = $("operators").getBoundingClientRect();
  const hidden = [...$("operators").children].filter((item) => item.getBoundingClientRect().bottom > bottom + 12);
  $("below").textContent = hidden.length ? `Scroll the list for ${whole(hidden.length)} more.` : "";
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

// A run's weights.

function drawWeights() {
  const { operators } = data.weights[$("module").selectedIndex];
  const rows = operators.map(({ text, code, share, opens }) => {
    const name = html(opens ? "button" : "span", {}, `${text} `, html("code", {}, code));
    if (opens) name.onclick = () => showPair(name, ...opens, code);
    const bar = html("div", { class: "share", style: `width: ${percent(share / operators[0].share || 0)}` });
    return html("tr", {}, html("td", {}, name), html("td", {}, bar), html("td", {}, percent(share)));
  });
  $("heavy-operators").replaceChildren(...rows);
}
