// Describes a route in natural language.
import { parseConditions } from "./conditions.js";
import { toList, toMap } from "./config.js";
import { draft } from "./draft.js";
import {
  createElement,
  formatList,
  formatNumber,
  formatPercent,
  interpolate,
  strings,
  toText,
} from "./page.js";

const MAX_LISTED_NAMES = 8;
const PLACEHOLDER = "…";
const { summary: templates } = strings;

const renderValue = (value) => createElement("b", {}, formatNumber(value) || PLACEHOLDER);
const renderModelName = (name) => createElement("span.model", {}, toText(name) || PLACEHOLDER);

function renderAlternatives(value) {
  const names = toList(value);
  const listedNames =
    names.length > MAX_LISTED_NAMES
      ? [...names.slice(0, MAX_LISTED_NAMES - 1), `+${names.length - MAX_LISTED_NAMES + 1}`]
      : names;
  return listedNames.length ? formatList(listedNames.map(renderValue), "disjunction") : renderValue();
}

function describeCondition({ feature, name, comparison, value }) {
  if (feature === "intent") return interpolate(templates.intent, { values: renderAlternatives(value) });
  if (feature === "labels")
    return interpolate(templates.label, { name: renderValue(name), values: renderAlternatives(value) });
  const [low, high] = toList(value);
  const amount = interpolate(templates[comparison], {
    value: renderValue(value),
    low: renderValue(low),
    high: renderValue(high),
  });
  return interpolate(templates[feature] ?? `${feature} {amount}`, { amount });
}

/** Format each weight as a percentage of the sum of `weights`. */
export function formatShares(weights) {
  const numericWeights = weights.map((weight) => (typeof weight === "number" ? weight : 0));
  const total = numericWeights.reduce((sum, weight) => sum + weight, 0);
  return numericWeights.map((weight) => (total > 0 ? formatPercent(weight / total) : PLACEHOLDER));
}

function describeAction(route) {
  if (route.gears)
    return interpolate(templates.gears, {
      fast: renderModelName(route.gears.fast),
      slow: renderModelName(route.gears.slow),
    });
  if (!route.split) return interpolate(templates.target, { model: renderModelName(route.target) });
  const shares = formatShares(Object.values(toMap(route.split)));
  const parts = Object.keys(toMap(route.split)).map((name, index) =>
    interpolate(templates.share, { model: renderModelName(name), percent: shares[index] }),
  );
  return interpolate(templates.split, { shares: formatList(parts) });
}

const allowsDegraded = (route) => route.allow_degraded !== false && route.irreversible !== true;

function isAtLeastAsStrong(name, otherName) {
  const getPriority = (modelName) => toMap(draft.data.models)[modelName]?.priority;
  return getPriority(name) <= getPriority(otherName);
}

/** Return the models that follow a first choice, which is one of `firstChoices`, as a list of elements. */
function renderChain(route, firstChoices, fallbacks) {
  // The chain attempts each model once, so a fallback equal to the only first choice has no effect.
  return [...new Set(fallbacks)]
    .filter((name) => firstChoices.length > 1 || !firstChoices.includes(name))
    .filter((name) => allowsDegraded(route) || firstChoices.some((first) => isAtLeastAsStrong(name, first)))
    .map((name, index) => [index > 0 && templates.then, renderModelName(name)]);
}

/** Each gear has its own chain: the slow model falls back to the fast one first. */
function describeGearFallbacks(route) {
  const { fast, slow } = toMap(route.gears);
  const fallbacks = toList(route.fallback ?? [fast, slow]);
  if (!fallbacks.length) return [templates.noFallback];
  return [
    [fast, fallbacks],
    [slow, [fast, ...fallbacks]],
  ].map(([first, names]) => {
    const models = renderChain(route, [first], names);
    const template = models.length ? templates.gearFallback : templates.noGearFallback;
    return interpolate(template, { model: renderModelName(first), models });
  });
}

/** Return the sentences that describe the fallback chains of `route`. */
function describeFallbacks(route) {
  if (route.gears) return describeGearFallbacks(route);
  const splitNames = Object.keys(toMap(route.split)).filter((name) => route.split[name] !== 0);
  const firstChoices = [route.target, ...splitNames].filter(Boolean);
  if (route.fallback == null && firstChoices.length > 1)
    return [firstChoices.length > 2 ? templates.splitFallback : templates.pairFallback];
  const models = renderChain(route, firstChoices, toList(route.fallback));
  return [models.length ? interpolate(templates.fallback, { models }) : templates.noFallback];
}

/**
 * Render sentences. Chinese fragments are spaced after they are joined: one space beside a value or a Latin
 * word, and none between Han characters or beside punctuation.
 */
function renderParagraph(tag, parts) {
  const paragraph = createElement(tag, {}, parts);
  if (!document.documentElement.lang.startsWith("zh")) return paragraph;
  paragraph.normalize();
  for (const node of paragraph.childNodes) {
    if (node.nodeType !== Node.TEXT_NODE) continue;
    const padded = `${node.previousSibling ? " " : ""}${node.data.trim()}${node.nextSibling ? " " : ""}`;
    node.data = padded
      .replace(/(?<=\p{sc=Han}) +(?=\p{sc=Han})/gu, "")
      .replace(/(?<=\w)(?=\p{sc=Han})|(?<=\p{sc=Han})(?=\w)/gu, " ")
      .replace(/ *([，。、：；（）]) */g, "$1");
  }
  return paragraph;
}

/** Return the paragraphs that describe `route`, which is undefined if the config omits the default. */
export function describeRoute(route, isDefault) {
  if (!route)
    return [
      createElement(
        "p.route-description",
        {},
        interpolate(templates.otherwise, { action: templates.ranked }),
      ),
    ];
  const conditions = parseConditions(route.match).map(describeCondition);
  const mainTemplate = isDefault
    ? templates.otherwise
    : conditions.length
      ? templates.when
      : templates.always;
  const limits = { ...toMap(route.budget), ...route };
  const details = [
    ...describeFallbacks(route),
    route.fallback_on_filter === true && templates.fallback_on_filter,
    route.irreversible === true && templates.irreversible,
    allowsDegraded(route) ? route.template && templates.template : templates.neverDegraded,
    ...["per_request", "per_day", "max_latency_ms", "max_input_tokens"].map(
      (key) => key in limits && interpolate(templates[key], { value: renderValue(limits[key]) }),
    ),
  ].filter(Boolean);
  return [
    renderParagraph(
      "p.route-description",
      interpolate(mainTemplate, { conditions: formatList(conditions), action: describeAction(route) }),
    ),
    renderParagraph(
      "p.route-description.secondary",
      details.map((part) => [part, " "]),
    ),
    route.note && createElement("p.note", {}, toText(route.note)),
  ];
}
