document.querySelector("main").classList.toggle("wide", types.length > 20);
$("grid").onclick = ({ target }) => target.dataset.pair && showPair(target, ...target.dataset.pair.split(" ").map(Number));
$("type-filter").oninput = () => (drawGrid(), highlight());
$("operator-filter").oninput = () => openPair(open.source, open.target, $("operator-filter").value);
$("more").onclick = () => ((open.shown *= 2), drawPair(), countBelow());
$("operators").onscroll = window.onresize = countBelow;
$("width").oninput = drawCosts;

if (data.canvas) drawDiagram();
else $("diagram").parentElement.hidden = true;
drawRelations();
onArrows($("relations"));
onArrows($("grid"));
drawGrid();
openPair(...data.opens);
drawRowInputs();
drawCosts();
if (data.weights.length) {
  $("module").replaceChildren(...data.weights.map(({ name }) => html("option", {}, name)));
  const breadths = data.weights.map((module) => module.operators.length);
  $("module").selectedIndex = breadths.indexOf(Math.max(...breadths));
  $("module").onchange = drawWeights;
  drawWeights();
}

// After Back or a reload, a browser fills the fields in again, and fires no event for them.
window.onpageshow = () =>
  setTimeout(() => {
    if ($("type-filter").value) $("type-filter").oninput();
    if ($("operator-filter").value) $("operator-filter").oninput();
    if (data.weights.length) drawWeights();
    drawCosts();
  });
