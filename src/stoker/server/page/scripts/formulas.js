// A formula's MathML, made of the elements and attributes that only lay out text.

const MATHML = "http://www.w3.org/1998/Math/MathML";
const TAGS = /^(math|m(i|n|o|text|space|row|frac|sqrt|root|sub|sup|subsup|under|over|underover|table|tr|td|style|padded|phantom))$/;
const ATTRIBUTES = /^(display|displaystyle|scriptlevel|mathvariant|stretchy|fence|form|accent|linethickness|m(in|ax)size|[lr]space|width|title)$/;

export function formula({ tag, attributes, children }) {
  const element = document.createElementNS(MATHML, TAGS.test(tag) ? tag : "mrow");
  for (const [name, value] of Object.entries(attributes)) if (ATTRIBUTES.test(name)) element.setAttribute(name, value);
  if (["left", "right"].includes(attributes.columnalign)) element.classList.add(attributes.columnalign);
  if (tag === "menclose") element.classList.add("boxed");
  element.append(...children.map((child) => (typeof child === "string" ? child : formula(child))));
  return element;
}
