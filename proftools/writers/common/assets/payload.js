// Decoding of the data that writers/common/payload.py encodes.

const ARRAY_TYPES = { u2: Uint16Array, i4: Int32Array, f8: Float64Array };

/** @param {string} base64 */
function inflateBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

/**
 * Replace each column reference in `value` by a typed array on `columns`.
 * @param {any} value
 * @param {ArrayBuffer} columns
 * @returns {any}
 */
function resolveColumns(value, columns) {
  if (value === null || typeof value !== "object") return value;
  if (value.column) {
    const ArrayType = ARRAY_TYPES[/** @type {keyof typeof ARRAY_TYPES} */ (value.column)];
    return new ArrayType(columns, value.offset, value.length);
  }
  if (Array.isArray(value)) return value.map((item) => resolveColumns(item, columns));
  for (const key of Object.keys(value)) value[key] = resolveColumns(value[key], columns);
  return value;
}

/** @param {{description: string, columns: string}} payload */
export async function decodePayload(payload) {
  const [description, columns] = await Promise.all([
    inflateBase64(payload.description),
    inflateBase64(payload.columns),
  ]);
  return resolveColumns(JSON.parse(new TextDecoder().decode(description)), columns);
}
