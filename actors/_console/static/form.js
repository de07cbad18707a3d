// A form made from the JSON Schema of an answer. Each control is an `element`, and a `read` that gives its value as JSON
// text, or null if it is empty. It is text because a long whole number would lose its last digits in JavaScript.

const DEEPEST_FORM = 4; // A type may hold itself.
const INPUT_TYPES = { date: "date", time: "time", "date-time": "datetime-local", email: "email", uri: "url" };

// The alternatives that a schema allows, with its references followed.
function optionsOf(schema, root = schema) {
  const { $ref, anyOf = schema.oneOf, ...rest } = schema;
  if ($ref) return optionsOf({ ...root.$defs?.[$ref.replace("#/$defs/", "")], ...rest, title: rest.title }, root);
  if (anyOf) return anyOf.flatMap((option) => optionsOf(option, root));
  return ["const" in rest ? { ...rest, enum: [rest.const] } : rest];
}

const wordFor = (value) => typeof value === "string" ? value : JSON.stringify(value);
const jsonObject = (pairs) => `{${pairs.map(([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;

// `place` has the control's `name`, whether it is `required`, its `depth`, the `root` schema, and the `key` of its draft.
function controlFor(schema, place) {
  const all = optionsOf(schema, place.root), options = all.filter((option) => option.type !== "null");
  const only = { ...(options.length === 1 && options[0]), ...schema }, nullable = options.length < all.length;
  const control = kindOfControl(only, place.depth)(only, { ...place, required: place.required && !nullable });
  return { ...control, read: () => control.read() ?? (nullable && place.required ? "null" : null) };
}

function kindOfControl({ type, enum: choices, properties, items, prefixItems }, depth) {
  if (choices || type === "boolean") return choiceControl;
  if (type === "integer" || type === "number") return numberControl;
  if (type === "string") return textControl;
  if (properties && depth < DEEPEST_FORM) return recordControl;
  if (items && !prefixItems && depth < DEEPEST_FORM) return listControl;
  return jsonControl;
}

// A control that is one box. `toJson` gets what is in it, unless that is nothing.
function boxControl(box, schema, { name, required, key }, toJson) {
  keepDraft(box, key);
  Object.assign(box, { required, dir: "auto" }).classList.add("field");
  const element = make("label", "", make("span", "", isolated(name), !required && make("span", "soft", " (optional)")), box,
    schema.description && make("small", "soft", schema.description));
  return { element, read: () => box.value === "" ? null : toJson(box.value) };
}

function choiceControl(schema, place) {
  const choices = schema.enum?.map((value) => [wordFor(value), JSON.stringify(value)]) ?? [["Yes", "true"], ["No", "false"]];
  const options = [["", ""], ...choices].map(([label, json]) => new Option(label, json, false, json === JSON.stringify(schema.default)));
  return boxControl(make("select", "", ...options), schema, place, (json) => json);
}

function numberControl(schema, place) {
  const box = Object.assign(make("input"), { type: "number", step: schema.type === "integer" ? 1 : "any",
    min: schema.minimum ?? "", max: schema.maximum ?? "", value: schema.default ?? "" });
  return boxControl(box, schema, place, (text) => String(/^-?\d+$/.test(text) ? BigInt(text) : Number(text)));
}

function textControl(schema, place) {
  const type = INPUT_TYPES[schema.format], box = type ? Object.assign(make("input"), { type }) : Object.assign(make("textarea"), { rows: 1 });
  box.value = schema.default ?? "";
  const inFull = { time: (text) => text.padEnd(8, ":00"), "datetime-local": (text) => new Date(text).toISOString() }[type] ?? String;
  return boxControl(box, schema, place, (text) => JSON.stringify(inFull(text)));
}

function jsonControl(schema, place) {
  const box = Object.assign(make("textarea"), { rows: 1, spellcheck: false });
  const control = boxControl(box, schema, { ...place, name: `${place.name}, as JSON` }, (text) => text);
  const check = () => box.setCustomValidity(box.value && jsonProblem(box.value));
  box.addEventListener("input", check);
  check();
  return control;
}

function jsonProblem(text) {
  try {
    JSON.parse(text);
    return "";
  } catch {
    return 'Write a number, true, false, null, a "quoted text", a [list] or a {"key": "value"} record.';
  }
}

// The place of a member or an item.
const placeWithin = (place, part, name, required) => ({ ...place, name, required, depth: place.depth + 1, key: [...place.key, part] });

function recordControl(schema, place) {
  const { name, required } = place;
  const members = Object.entries(schema.properties).map(([key, member]) =>
    [key, controlFor(member, placeWithin(place, key, member.title ?? key, required && Boolean(schema.required?.includes(key))))]);
  const read = () => {
    const given = members.map(([key, control]) => [key, control.read()]).filter(([, json]) => json !== null);
    return given.length || required ? jsonObject(given) : null;
  };
  return { element: make("fieldset", "", make("legend", "", isolated(name)), ...members.map(([, control]) => control.element)), read };
}

function listControl(schema, place) {
  const { name, required, key } = place, items = [], length = recall(...key) ?? 1;
  const add = button("link", () => {
    items.push(controlFor(schema.items, placeWithin(place, items.length, `${name} ${items.length + 1}`, false)));
    add.before(items.at(-1).element);
    remember(items.length, ...key);
  }, "Add one more");
  const element = make("fieldset", "", make("legend", "", isolated(name)), add);
  while (items.length < length) add.onclick();
  const read = () => {
    const given = items.map((item) => item.read()).filter((json) => json !== null);
    return given.length || required ? `[${given.join(", ")}]` : null;
  };
  return { element, read };
}
