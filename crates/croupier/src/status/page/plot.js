// Line plots of the last minutes, as SVG.

const HEIGHT = 150;
const MARGIN = { top: 8, right: 14, bottom: 20, left: 76 };

/** @type {(name: string, attributes: Record<string, string | number>, ...children: string[]) => SVGElement} */
function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.append(...children);
  return node;
}

// The least of 1, 2 or 5 times a power of ten, in units that are `step` apart, to hold `value`.
/** @type {(value: number, step: number) => number} */
function ceiling(value, step) {
  const unit = step ** Math.floor(Math.log(value) / Math.log(step));
  const multiples = [1, 2, 5, 10, 20, 50, 100, 200, 500, step];
  return unit * (multiples.find((multiple) => unit * multiple >= value) ?? step);
}

// Each of `lines` has a value for each sample, or undefined for a gap.
/** @type {(options: {report: StatusReport, lines: (number | undefined)[][], width: number, scale: Scale, title: string}) => SVGElement} */
export function plot({ report, lines, width, scale, title }) {
  const top = ceiling(Math.max(scale.least, ...lines.flat().map((value) => value ?? 0)), scale.step);
  // A daemon that has just started would otherwise have all its samples in one corner.
  const seconds = report.uptime_seconds - (report.samples.at(0)?.uptime_seconds ?? 0);
  const minutes = Math.max(1, Math.ceil(Math.min(seconds, report.window_seconds) / 60));
  const right = width - MARGIN.right;
  const bottom = HEIGHT - MARGIN.bottom;
  /** @type {(secondsAgo: number) => number} */
  const x = (secondsAgo) => right - (secondsAgo / (minutes * 60)) * (right - MARGIN.left);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const svg = shape("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title });
  for (const level of [0, top / 2, top]) {
    svg.append(
      shape("line", { x1: MARGIN.left, x2: right, y1: y(level), y2: y(level) }),
      shape("text", { x: MARGIN.left - 6, y: y(level) + 4, "text-anchor": "end" }, scale.format(level)),
    );
  }
  for (let minute = 0; minute <= minutes; minute++) {
    const place = { x: x(minute * 60), y: HEIGHT - 4, "text-anchor": "middle" };
    svg.append(shape("text", place, minute ? `−${minute} min` : "now"));
  }
  const places = report.samples.map((sample) =>
    Math.max(MARGIN.left, x(report.uptime_seconds - sample.uptime_seconds)));
  lines.forEach((values, number) => {
    const steps = values.map((value, index) => {
      if (value === undefined) return "";
      const point = `${places[index].toFixed(1)} ${y(value).toFixed(1)}`;
      // A line of no length still has its round ends, so a lone sample shows.
      return values[index - 1] === undefined ? `M${point}h0` : `L${point}`;
    });
    svg.append(shape("path", { class: `series-${number}`, d: steps.join("") }));
  });
  return svg;
}
