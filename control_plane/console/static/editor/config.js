// Operations on parsed config data, any field of which may be invalid.
import { isMap } from "./yaml_tree.js";

/** Wrap a single value in an array. Null and undefined become an empty array. */
export const toList = (value) => (value == null ? [] : [value].flat());

/** Return `value` if it is a mapping, otherwise an empty object. */
export const toMap = (value) => (isMap(value) ? value : {});

/** Return the only element of `values`, or the array itself if its length is not 1. */
export const unwrapSingleton = (values) => (values.length === 1 ? values[0] : values);
export const TARGET_KINDS = ["target", "split", "gears"];

const getPriority = (route) => (typeof route.priority === "number" ? route.priority : Number.MAX_VALUE);

/** Return the routes in evaluation order: by priority, then by list index. */
export const getEvaluationOrder = (data) =>
  (data.routes ?? []).toSorted((a, b) => getPriority(a) - getPriority(b));

/** Return the routes, followed by the default route if the config has one. */
export const getAllRoutes = (data) => [...(data.routes ?? []), ...toList(data.default)];

/** Return the names of all models except embedding models. */
export const getChatModelNames = (data) =>
  Object.keys(data.models ?? {}).filter((name) => data.models[name].kind !== "embedding");

/**
 * Move `route` to the zero-based `position` in evaluation order. Priority takes precedence over list order,
 * so the route also takes the priority of the route that it displaces.
 */
export function moveRoute(data, route, position) {
  const order = getEvaluationOrder(data);
  const displaced = order[position];
  if (displaced === route) return;
  data.routes.splice(data.routes.indexOf(route), 1);
  data.routes.splice(data.routes.indexOf(displaced) + (position > order.indexOf(route) ? 1 : 0), 0, route);
  if ("priority" in displaced) route.priority = displaced.priority;
  else delete route.priority;
}

/** Return `baseName`, with a numeric suffix if it is in `usedNames`. */
export function generateUniqueName(baseName, usedNames) {
  let name = baseName;
  for (let suffix = 2; usedNames.includes(name); suffix++) name = `${baseName}-${suffix}`;
  return name;
}

/** Return every model name that `route` refers to, fallbacks last. */
export function getRouteModelNames(route) {
  const { fast, slow } = toMap(route.gears);
  return [route.target, ...Object.keys(toMap(route.split)), fast, slow, ...toList(route.fallback)].filter(
    Boolean,
  );
}

const renameKey = (map, oldName, newName) =>
  Object.fromEntries(Object.entries(map).map(([key, value]) => [key === oldName ? newName : key, value]));

/** Rename a model in the pool and in every route that refers to it. */
export function renameModel(data, oldName, newName) {
  data.models = renameKey(data.models, oldName, newName);
  for (const route of getAllRoutes(data)) {
    if (isMap(route.split)) route.split = renameKey(route.split, oldName, newName);
    const fallbacks = Array.isArray(route.fallback) ? route.fallback : [];
    for (const [container, keys] of [
      [route, ["target", "fallback"]],
      [toMap(route.gears), ["fast", "slow"]],
      [fallbacks, fallbacks.keys()],
    ]) {
      for (const key of keys) if (container[key] === oldName) container[key] = newName;
    }
  }
}
