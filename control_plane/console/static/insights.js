// Draws the Insights charts from the data embedded in the legend. All strings come from the page.
const CHART_HEIGHT = 180;
const LANGUAGE = document.documentElement.lang;
const createFormatter = (options) => new Intl.NumberFormat(LANGUAGE, options).format;
const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
const formatInteger = createFormatter({ maximumFractionDigits: 0 });
const formatPercent = createFormatter({ style: "percent", maximumFractionDigits: 1 });
const createUnitFormatter = (unit) => createFormatter({ style: "unit", unit, maximumSignificantDigits: 3 });
const [formatMilliseconds, formatSeconds] = [
  createUnitFormatter("millisecond"),
  createUnitFormatter("second"),
];
const formatDuration = (ms) => (ms < 1000 ? formatMilliseconds(ms) : formatSeconds(ms / 1000));

let currency;
const formatMoney = (value, options) => createFormatter({ style: "currency", currency, ...options })(value);

/** Estimate the width of a y axis in pixels. A clipped "US$0.004" would read as another currency. */
const measureAxisWidth = (labels) => Math.max(52, ...(labels ?? []).map((label) => 7.5 * (label?.length ?? 0) + 10));

const COUNT_METRIC = { bars: true, formatTick: formatCompact, formatValue: formatInteger, minAxisMax: 4 };
const METRICS = {
  requests: COUNT_METRIC,
  tokens: COUNT_METRIC,
  retries: COUNT_METRIC,
  faults: COUNT_METRIC,
  cost: {
    bars: true,
    formatTick: (value) => formatMoney(value, { notation: "compact", maximumSignificantDigits: 3 }),
    formatValue: (value) => formatMoney(value, { maximumSignificantDigits: 4 }),
  },
  p95_ms: { formatTick: formatDuration, formatValue: formatDuration },
  success_rate: {
    formatTick: formatPercent,
    formatValue: formatPercent,
    range: (_, low) => [Math.max(0, Math.min(low - 0.005, 0.98)), 1],
  },
};

const createElement = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const sumElementwise = (lists) =>
  lists[0].map((_, index) => lists.reduce((sum, list) => sum + list[index], 0));

function buildSeries(metric, legend, data) {
  const readLegendItem = (item) => {
    const swatch = item.querySelector("i");
    return { label: item.textContent, swatch: swatch.className, color: getComputedStyle(swatch).color };
  };
  const [total, ...parts] =
    metric === "faults"
      ? [
          sumElementwise(data.faults.map((fault) => fault.over_time)),
          ...data.faults.map((fault) => fault.over_time),
        ]
      : data.lines.map((line) => line[metric]);
  const series = [...legend.querySelectorAll("li:not([class])")].map((item, index) => ({
    ...readLegendItem(item),
    values: parts[index],
  }));
  const otherItem = legend.querySelector(".secondary");
  if (METRICS[metric].bars && !otherItem.hidden) {
    const listedTotals = sumElementwise(series.map((entry) => entry.values));
    series.push({
      ...readLegendItem(otherItem),
      values: total.map((value, index) => Math.max(0, value - listedTotals[index])),
    });
  }
  return series;
}

function drawReleases(plot, releases, colors) {
  const { ctx, bbox } = plot;
  const scale = uPlot.pxRatio;
  let nextLabelX = 0;
  ctx.save();
  Object.assign(ctx, {
    lineWidth: scale,
    font: `${11 * scale}px system-ui, sans-serif`,
    textAlign: "center",
    textBaseline: "bottom",
  });
  ctx.setLineDash([2 * scale, 3 * scale]);
  for (const release of releases.filter(({ time }) => time >= plot.scales.x.min)) {
    const x = Math.round(plot.valToPos(release.time, "x", true)) + 0.5;
    ctx.strokeStyle = ctx.fillStyle = release.action === "rollback" ? colors.rollback : colors.text;
    ctx.beginPath();
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
    ctx.stroke();
    const halfWidth = ctx.measureText(release.label).width / 2;
    if (x - halfWidth < nextLabelX) continue;
    ctx.fillText(release.label, x, bbox.top - 2 * scale);
    nextLabelX = x + halfWidth + 4 * scale;
  }
  ctx.restore();
}

function drawChart(container, legend, data, releases, colors) {
  const metric = METRICS[container.dataset.metric];
  const series = buildSeries(container.dataset.metric, legend, data);
  const { times, step_s: step, first_index: firstIndex } = data;
  currency = data.currency;
  if (!series.some((entry) => entry.values.some((value) => (metric.bars ? value : value !== null)))) {
    container.replaceChildren(createElement("p", { className: "no-data" }, legend.dataset.emptyLabel));
    return null;
  }
  // The server's daily buckets are UTC days.
  const timeZone = step >= 86400 ? "UTC" : undefined;
  const createTimeFormatter = (options) => (time) =>
    new Date(time * 1000).toLocaleString(LANGUAGE, { timeZone, hourCycle: "h23", ...options });
  const dateOptions = { month: "short", day: "numeric" };
  const timeOptions = { hour: "2-digit", minute: "2-digit" };
  const secondOptions = { ...timeOptions, second: "2-digit" };
  const formatTimestamp = createTimeFormatter(
    timeZone ? dateOptions : step < 60 ? secondOptions : { ...dateOptions, ...timeOptions },
  );
  const tooltip = createElement("div", { className: "tooltip", role: "status" });

  function updateTooltip(index) {
    if (index === null) return tooltip.replaceChildren();
    const rows = series
      .filter((entry) => entry.values[index] !== null)
      .map((entry) =>
        createElement(
          "div",
          {},
          createElement("i", { className: entry.swatch }),
          createElement("span", {}, entry.label),
          createElement("b", {}, metric.formatValue(entry.values[index])),
        ),
      );
    const bucketReleases = releases
      .filter(({ time }) => time >= times[index] && time < times[index] + step)
      .slice(-3);
    const timeLabel =
      formatTimestamp(times[index]) + (data.is_current && index === times.length - 1 ? `, ${legend.dataset.partialLabel}` : "");
    tooltip.replaceChildren(
      createElement("p", {}, timeLabel),
      ...rows,
      ...bucketReleases.map(({ text }) => createElement("p", {}, text)),
    );
    tooltip.classList.toggle("left", index > (firstIndex + times.length) / 2);
  }

  // Stacked bars are cumulative sums drawn from the axis, tallest first.
  const plottedSeries = metric.bars
    ? series
        .map((entry, index) => ({
          ...entry,
          values: sumElementwise(series.slice(0, index + 1).map((lowerSeries) => lowerSeries.values)),
        }))
        .reverse()
    : series;
  const axis = {
    stroke: colors.text,
    font: "11px system-ui, sans-serif",
    ticks: { show: false },
    grid: { stroke: colors.line, width: 1 },
  };
  const bucketMidpoints = times.map((time) => time + step / 2);
  const findIsolatedPoints = (plot, seriesIndex) =>
    plot.data[seriesIndex].flatMap((value, index, values) =>
      value !== null && (values[index - 1] ?? values[index + 1] ?? null) === null ? [index] : [],
    );
  container.replaceChildren(tooltip);
  const plot = new uPlot(
    {
      width: container.clientWidth,
      height: CHART_HEIGHT,
      padding: [18, 26, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      tzDate: timeZone && ((time) => uPlot.tzDate(new Date(time * 1000), timeZone)),
      scales: {
        x: { range: [times[firstIndex], times.at(-1) + step] },
        y: { range: metric.range ?? ((_, __, high) => [0, Math.max(high * 1.05, metric.minAxisMax ?? 0)]) },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: step * (times.length - firstIndex) > 86400 ? Math.max(60, container.clientWidth / 12) : 70,
          grid: { show: false },
          values: (_, ticks, __, ___, tickInterval) =>
            ticks.map(
              createTimeFormatter(tickInterval >= 86400 ? dateOptions : tickInterval < 60 ? secondOptions : timeOptions),
            ),
        },
        {
          ...axis,
          size: (_, labels) => measureAxisWidth(labels),
          space: 30,
          gap: 6,
          values: (_, ticks) => ticks.map((tick) => metric.formatTick(tick)),
        },
      ],
      series: [
        {},
        ...plottedSeries.map(({ color }) =>
          metric.bars
            ? {
                fill: color,
                width: 0,
                paths: uPlot.paths.bars({ size: [0.8, 60] }),
                points: { show: false },
              }
            : {
                stroke: color,
                width: 1.5,
                points: { show: true, size: 4, fill: color, filter: findIsolatedPoints },
              },
        ),
      ],
      hooks: {
        draw: [(self) => drawReleases(self, releases, colors)],
        setCursor: [(self) => updateTooltip(self.cursor.idx ?? null)],
      },
    },
    [bucketMidpoints, ...plottedSeries.map((entry) => entry.values)],
    container,
  );

  container.onblur = () => plot.setCursor({ left: -10, top: -10 });
  container.onkeydown = (event) => {
    const lastIndex = times.length - 1;
    const currentIndex = plot.cursor.idx ?? times.length;
    const index = { ArrowLeft: currentIndex - 1, ArrowRight: currentIndex + 1, Home: 0, End: lastIndex }[
      event.key
    ];
    if (event.key === "Escape") container.onblur();
    if (index === undefined) return;
    event.preventDefault();
    plot.setCursor({
      left: plot.valToPos(bucketMidpoints[Math.max(firstIndex, Math.min(index, lastIndex))], "x"),
      top: 1,
    });
  };
  return plot;
}

let plots = [];

function drawAllCharts() {
  plots.forEach((plot) => plot?.destroy());
  plots = [];
  const legend = document.getElementById("legend");
  if (!legend) return;
  const data = JSON.parse(legend.dataset.charts);
  const releases = [...document.querySelectorAll("#release-markers li")].map((item) => ({
    ...item.dataset,
    time: Number(item.dataset.time),
    text: item.textContent.trim(),
  }));
  const containers = [...document.querySelectorAll(".chart")];
  const colors = {
    text: getComputedStyle(containers[0]).color,
    line: getComputedStyle(containers[0].parentElement).borderTopColor,
    rollback: getComputedStyle(document.documentElement).getPropertyValue("--danger"),
  };
  plots = containers.map((container) => drawChart(container, legend, data, releases, colors));
}

const traffic = document.getElementById("traffic");
let lastWidth = 0;
new ResizeObserver(() => {
  if (lastWidth !== traffic.clientWidth) requestAnimationFrame(drawAllCharts);
  lastWidth = traffic.clientWidth;
}).observe(traffic);
traffic.addEventListener("htmx:after:swap", drawAllCharts);
document.addEventListener("themechange", drawAllCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAllCharts);

/**
 * Skip a poll while the tab is hidden, a chart is hovered, an element has keyboard focus, or a table is
 * scrolled horizontally.
 */
function skipUpdateDuringInteraction(event) {
  const isScrolled = [...traffic.querySelectorAll(".flush")].some((table) => table.scrollLeft);
  if (document.hidden || isScrolled || traffic.querySelector(".chart:hover, :focus-visible"))
    event.preventDefault();
}
traffic.addEventListener("htmx:before:request", skipUpdateDuringInteraction);
traffic.addEventListener("htmx:before:swap", skipUpdateDuringInteraction);
