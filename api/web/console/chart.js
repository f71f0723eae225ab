// A chart of stacked columns, one for each day. The columns stretch with the page, and the text beside them does not.

import { h, svg } from "./dom.js";
import { pageState, redraw } from "./page.js";

/**
 * @typedef {object} Chart
 * @property {string} name Unique in the page.
 * @property {string[]} days
 * @property {{label: string, color: string, values: number[]}[]} series From the bottom up. A colour is a class.
 * @property {(value: number) => string} format
 * @property {(value: number) => string} formatTick
 */

const shortDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const longDay = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

/** @param {string} color */
export const swatch = (color) => h("span", `swatch ${color}`);

/**
 * Round, whole values from zero up to the largest or beyond.
 * @param {number} largest
 */
function ticksUpTo(largest) {
  const rough = Math.max(1, largest / 4);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.max(1, Math.ceil(largest / step)) + 1 }, (_, i) => i * step);
}

/** @param {string[]} days */
function dayAxis(days) {
  const every = Math.ceil(days.length / 4);
  const labels = days.map((day, i) => {
    const style = `left: ${(100 * (i + 0.5)) / days.length}%`;
    return (days.length - 1 - i) % every === 0 && h("span", { style }, shortDay.format(new Date(day)));
  });
  return h("div", { className: "days", ariaHidden: "true" }, labels);
}

/**
 * Describes what does not depend on the pointer. Each series is one path, however many days there are.
 * @param {Chart} chart
 */
function layOut({ days, series, formatTick }) {
  const totals = days.map((_, day) => series.reduce((sum, { values }) => sum + (values[day] ?? 0), 0));
  const ticks = ticksUpTo(Math.max(...totals));
  const top = ticks.at(-1) ?? 1;
  const reached = days.map(() => 100);
  const paths = series.map(({ color, values }) => {
    const boxes = values.map((value, day) => {
      const [base, height] = [reached[day] ?? 0, (100 * value) / top];
      reached[day] = base - height;
      return value ? `M${day + 0.12} ${base}v${-height}h0.76v${height}z` : "";
    });
    return svg("path", { class: color, d: boxes.join("") });
  });
  const labels = totals.some(Boolean) ? ticks.map(formatTick) : ["0", ""];
  const lines = labels.map((label) => h("div", "", h("span", "", label)));
  const columns = svg("svg", { viewBox: `0 0 ${days.length} 100`, preserveAspectRatio: "none", "aria-hidden": true }, paths);
  return { totals, parts: [h("div", { className: "ticks", ariaHidden: "true" }, lines), columns, dayAxis(days)] };
}

/**
 * The values of one day, as lines of a label, a value and a colour.
 * @param {Chart} chart
 * @param {number} day
 */
function valuesOn({ series, format }, day) {
  return series.flatMap(({ label, color, values }) => (values[day] ? [{ label, color, text: format(values[day]) }] : [])).reverse();
}

/**
 * Returns the function that describes a chart. The pointer, a touch or the arrow keys pick a day, whose values it shows.
 * @param {Chart} chart
 */
export function columnChart(chart) {
  const { name, days, format } = chart;
  const { totals, parts } = layOut(chart);
  const last = days.length - 1;
  const picked = pageState(`chart ${name}`, () => ({ day: last, shown: false }));
  const pick = (/** @type {number} */ day, shown = true) => {
    Object.assign(picked, { day: Math.max(0, Math.min(last, day)), shown });
    redraw();
  };
  const point = (/** @type {PointerEvent} */ event) => {
    const { left, width } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pick(Math.floor(((event.clientX - left) / width) * days.length));
  };
  const handlers = {
    onpointermove: point,
    onpointerdown: point,
    // A finger leaves as soon as it is lifted. Its tap gives the chart the focus, and the values stay until that goes.
    onpointerleave: (/** @type {PointerEvent} */ event) => event.pointerType === "touch" || pick(picked.day, false),
    onpointercancel: () => pick(picked.day, false),
    onfocus: () => pick(picked.day),
    onblur: () => pick(picked.day, false),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const day = { ArrowLeft: picked.day - 1, ArrowRight: picked.day + 1, Home: 0, End: last }[event.key];
      if (event.key === "Escape") pick(picked.day, false);
      if (day === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      pick(day);
    },
  };

  return () => {
    const { day, shown } = picked;
    const [date, total, values] = [longDay.format(new Date(days[day] ?? 0)), format(totals[day] ?? 0), valuesOn(chart, day)];
    const tip = h(
      "div",
      `tip card ${day > last / 2 ? "left" : "right"}`,
      h("div", "name", h("span", "", date), h("span", "number", total)),
      values.map(({ label, color, text }) => h("div", "", swatch(color), h("span", "clipped", label), h("span", "number", text))),
    );
    const band = h("div", { className: "band", style: `left: ${(100 * day) / days.length}%; width: ${100 / days.length}%` });
    const slider = {
      role: "slider",
      tabIndex: 0,
      ariaLabel: `${name} by day`,
      ariaValueMin: "0",
      ariaValueMax: String(last),
      ariaValueNow: String(day),
      ariaValueText: [`${date}: ${total}`, ...values.map(({ label, text }) => `${label} ${text}`)].join("; "),
    };
    return h("div", { className: "plot", ...slider, ...handlers }, shown && band, parts, shown && tip);
  };
}
