// Elements, and quantities as a person would write them.

/**
 * Strings become text and never markup, whatever a capture has put in them.
 * @param {string} tag
 * @param {string} className
 * @param {...(string|Node)} children
 * @returns {HTMLElement}
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} id @returns {HTMLElement} */
function byId(id) { return /** @type {HTMLElement} */ (document.getElementById(id)); }

/** @param {number} count @param {string} noun @returns {string} */
function plural(count, noun) {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

/** @param {number} value @param {string[]} prefixes @param {string} unit @returns {string} */
function withPrefix(value, prefixes, unit) {
  let step = 0;
  for (; Math.abs(value) >= 999.5 && step + 1 < prefixes.length; ++step) value /= 1000;
  return `${Number(value.toPrecision(3))} ${prefixes[step]}${unit}`;
}

/** @param {number} value @param {string} unit @returns {string} */
function scaled(value, unit) { return withPrefix(value, ['', 'k', 'M', 'G', 'T'], unit); }

/** @param {number} seconds @returns {string} */
function timeInWords(seconds) {
  return withPrefix(Math.round(seconds * 1e9), ['n', 'µ', 'm', ''], 's');
}

/**
 * The first of `count` indices for which `reached` holds, as it then does for the rest.
 * @param {number} count
 * @param {(index: number) => boolean} reached
 * @returns {number}
 */
function firstWhere(count, reached) {
  let low = 0;
  for (let high = count; low < high;) {
    const middle = (low + high) >>> 1;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
