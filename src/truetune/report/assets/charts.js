"use strict";
const ARRAYS = { f4: Float32Array, f8: Float64Array, i1: Int8Array, i2: Int16Array, i4: Int32Array };
// Where a finger may drag, a drag scrolls the page, and zooms only after the chart's button is pressed.
const touch = matchMedia("(any-pointer: coarse), (max-width: 640px)");

function unpack({ type, id }) {
  const text = atob(document.getElementById(id).textContent), raw = new Uint8Array(text.length);
  for (let at = 0; at < raw.length; at++) raw[at] = text.charCodeAt(at);
  return new ARRAYS[type](raw.buffer);
}

// Text goes in as text, never as HTML.
function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

// Draws `figure()` in `place`, and gives the function that draws it afresh, at the page's current size and theme.
function chart(place, figure) {
  const button = element("button", { className: "zoom", type: "button" });
  let zoomed = false;
  const offerReset = (state) => {
    zoomed = state;
    button.textContent = zoomed ? "Reset zoom" : "Zoom";
    button.hidden = !zoomed && !touch.matches;
  };
  const draw = () => {
    const { data, layout } = figure(), fresh = structuredClone(layout), clear = "rgba(0, 0, 0, 0)";
    fresh.font.color = getComputedStyle(place).color;
    Object.assign(fresh, { paper_bgcolor: clear, plot_bgcolor: clear, dragmode: touch.matches ? false : "zoom" });
    Object.assign(fresh, { width: place.clientWidth, height: place.clientHeight });
    Plotly.react(place, data, fresh, { displayModeBar: false, showTips: false, doubleClick: false });
    offerReset(false);
  };
  button.onclick = () => (zoomed ? draw() : Plotly.relayout(place, { dragmode: "zoom" }));
  place.before(button);
  draw();
  place.on("plotly_relayout", () => offerReset(true));
  place.ondblclick = draw;
  return draw;
}
