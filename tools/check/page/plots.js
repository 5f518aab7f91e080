// Sequence numbers and throughput, over one span of time that the reader can zoom.

const MARGIN = {
  left: 72,
  right: 10,
  top: 8,
  bottom: 20
};
/** Later ones are drawn over earlier ones. */
const TONES = ['response', 'data', 'resent', 'refusal'];

/** @param {number} from @param {number} to @param {number} most @returns {number} */
function roundStep(from, to, most) {
  const least = (to - from) / most;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) || 10);
}

/** @param {string} name @returns {string} */
function colour(name) { return getComputedStyle(document.body).getPropertyValue(`--${name}`); }

/** One canvas with its axes. */
class Chart {
  /** @param {string} id */
  constructor(id) {
    this.canvas = /** @type {HTMLCanvasElement} */ (byId(id));
    this.pen = /** @type {CanvasRenderingContext2D} */ (
        this.canvas.getContext('2d', {willReadFrequently: true}));
    this.width = this.height = 1;
    this.span = [0, 1];
    this.range = [0, 1];
    /** @type {ImageData|null} */
    this.picture = null;
  }

  /** @param {number[]} span */
  clear(span) {
    const {clientWidth, clientHeight} = this.canvas;
    this.canvas.width = Math.max(1, clientWidth * devicePixelRatio);
    this.canvas.height = Math.max(1, clientHeight * devicePixelRatio);
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.width = Math.max(1, clientWidth - MARGIN.left - MARGIN.right);
    this.height = Math.max(1, clientHeight - MARGIN.top - MARGIN.bottom);
    this.span = span;
  }

  /** @param {number} seconds @returns {number} */
  x(seconds) {
    return MARGIN.left + (seconds - this.span[0]) / (this.span[1] - this.span[0]) * this.width;
  }

  /** @param {number} value @returns {number} */
  y(value) {
    return MARGIN.top + (this.range[1] - value) / (this.range[1] - this.range[0]) * this.height;
  }

  /** @param {number} x @returns {number} */
  secondsAt(x) {
    const part = Math.max(0, Math.min((x - MARGIN.left) / this.width, 1));
    return this.span[0] + part * (this.span[1] - this.span[0]);
  }

  /** @param {number[]} range @param {(value: number) => string} name */
  axes(range, name) {
    const pen = this.pen;
    const [line, faint] = [colour('line'), colour('faint')];
    this.range = range;
    pen.font = '11px system-ui, sans-serif';
    pen.textBaseline = 'middle';
    pen.textAlign = 'right';
    const rise = Math.max(1, roundStep(range[0], range[1], 4));
    for (let tick = Math.ceil(range[0] / rise); tick * rise <= range[1]; ++tick) {
      const y = Math.round(this.y(tick * rise));
      pen.fillStyle = line;
      pen.fillRect(MARGIN.left, y, this.width, 1);
      pen.fillStyle = faint;
      pen.fillText(name(tick * rise), MARGIN.left - 6, y);
    }
    pen.textAlign = 'center';
    const step = roundStep(this.span[0], this.span[1], Math.max(2, this.width / 75));
    const decimals = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
    for (let tick = Math.ceil(this.span[0] / step); tick * step <= this.span[1]; ++tick) {
      const x = Math.round(this.x(tick * step));
      pen.fillStyle = line;
      pen.fillRect(x, MARGIN.top, 1, this.height);
      pen.fillStyle = faint;
      if (x > MARGIN.left + this.width - 24) continue;
      pen.fillText(`${(tick * step).toFixed(decimals)} s`, x, MARGIN.top + this.height + 12);
    }
  }

  keep() { this.picture = this.pen.getImageData(0, 0, this.canvas.width, this.canvas.height); }

  /**
   * Shades a span over the kept picture.
   * @param {number} from @param {number} to
   */
  mark(from, to) {
    if (this.picture) this.pen.putImageData(this.picture, 0, 0);
    if (!(to >= this.span[0] && from <= this.span[1])) return;
    this.pen.fillStyle = colour('ink');
    this.pen.globalAlpha = from === to ? 0.6 : 0.15;
    this.pen.fillRect(
        Math.round(this.x(from)), MARGIN.top, Math.max(1, this.x(to) - this.x(from)), this.height);
    this.pen.globalAlpha = 1;
  }
}

class Plots {
  /** @param {(index: number) => void} onChoice */
  constructor(onChoice) {
    this.onChoice = onChoice;
    this.sequence = new Chart('sequence');
    this.throughput = new Chart('throughput');
    this.charts = [this.sequence, this.throughput];
    this.sender = /** @type {HTMLSelectElement} */ (byId('sender'));
    /** @type {Packets|null} */
    this.packets = null;
    this.whole = this.span = [0, 1];
    this.cursor = NaN;
    for (const chart of this.charts) this.follow(chart);
    this.sender.addEventListener('change', () => this.draw());
    byId('unzoom').addEventListener('click', () => this.zoom(this.whole));
    window.addEventListener('resize', () => this.draw());
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.draw());
  }

  /** @param {Packets} packets */
  load(packets) {
    this.packets = packets;
    byId('sequence-name').textContent = packets.iwarp ? 'TCP offset' : 'PSN';
    this.sender.selectedIndex = packets.sent[1] > packets.sent[0] ? 1 : 0;
    this.sender.hidden = packets.sent.includes(0);
    // Connecting and disconnecting may take far longer than the work between them.
    const busy = packets.sent[0] + packets.sent[1] !== 0;
    let [from, to] = [Infinity, -Infinity];
    for (let index = 0; index < packets.count; ++index) {
      if (busy &&
          !(packets.flags(index) & (Flag.FRESH | Flag.HAS_MSN | Flag.HAS_KEY | Flag.RESENT)))
        continue;
      from = Math.min(from, packets.seconds(index));
      to = Math.max(to, packets.seconds(index));
    }
    const margin = Math.max((to - from) / 50, 1e-6);
    this.whole = from <= to ? [from - margin, to + margin] : [0, 1];
    this.cursor = NaN;
    this.zoom(this.whole);
  }

  /** @param {number} seconds */
  show(seconds) {
    this.cursor = seconds;
    const half = (this.span[1] - this.span[0]) / 2;
    const outside = seconds < this.span[0] || seconds > this.span[1];
    if (outside && this.span !== this.whole) this.zoom([seconds - half, seconds + half]);
    for (const chart of this.charts) chart.mark(seconds, seconds);
  }

  /** @param {number[]} span */
  zoom(span) {
    this.span = span;
    byId('unzoom').hidden = span === this.whole;
    this.draw();
  }

  /**
   * A drag zooms, and a click goes to the nearest packet.
   * @param {Chart} chart
   */
  follow(chart) {
    let start = NaN;
    /** @param {PointerEvent} event @returns {number[]} */
    const dragged =
        (event) => [start, event.offsetX].sort((a, b) => a - b).map((x) => chart.secondsAt(x));
    chart.canvas.addEventListener('pointerdown', (event) => {
      start = event.offsetX;
      chart.canvas.setPointerCapture(event.pointerId);
    });
    chart.canvas.addEventListener('pointermove', (event) => {
      const [from, to] = dragged(event);
      if (!isNaN(start)) chart.mark(from, to);
    });
    chart.canvas.addEventListener('pointerup', (event) => {
      const [from, to] = dragged(event);
      if (Math.abs(event.offsetX - start) > 4 && to - from > 1e-7) this.zoom([from, to]);
      else if (!isNaN(start)) this.chooseNear(to);
      start = NaN;
    });
  }

  /** @param {number} seconds */
  chooseNear(seconds) {
    const packets = this.packets;
    if (!packets || packets.count === 0) return;
    const after = firstWhere(packets.count - 1, (index) => packets.seconds(index) >= seconds);
    const earlier =
        after > 0 && seconds - packets.seconds(after - 1) < packets.seconds(after) - seconds;
    this.onChoice(earlier ? after - 1 : after);
  }

  draw() {
    const packets = this.packets;
    if (!packets) return;
    const begin = firstWhere(packets.count, (index) => packets.seconds(index) >= this.span[0]);
    const end = firstWhere(packets.count, (index) => packets.seconds(index) > this.span[1]);
    for (const chart of this.charts) chart.clear(this.span);
    this.drawSequence(packets, begin, end);
    this.drawThroughput(packets, begin, end);
    for (const chart of this.charts) {
      chart.keep();
      chart.mark(this.cursor, this.cursor);
    }
  }

  /**
   * Draws one dot for each pixel that has packets, so a million cost little more than a thousand.
   * @param {Packets} packets @param {number} begin @param {number} end
   */
  drawSequence(packets, begin, end) {
    const chart = this.sequence;
    const sender = this.sender.selectedIndex;
    /** @param {number} index @returns {boolean} */
    const plotted = (index) =>
        (packets.flags(index) & Flag.HAS_SEQUENCE) !== 0 && packets.sender(index) === sender;
    let [low, high] = [Infinity, -Infinity];
    for (let index = begin; index < end; ++index) {
      if (!plotted(index)) continue;
      low = Math.min(low, packets.positions[index]);
      high = Math.max(high, packets.positions[index]);
    }
    const room = Math.max((high - low) / 30, 0.5);
    const wrap = packets.iwarp ? Infinity : 2 ** 24;
    chart.axes(
        low <= high ? [low - room, high + room] : [0, 1],
        (value) => String(value < 0 && !packets.iwarp ? value % wrap + wrap : value % wrap));

    const columns = MARGIN.left + chart.width + 1;
    const pixels = new Uint8Array(columns * (MARGIN.top + chart.height + 1));
    for (let index = begin; index < end; ++index) {
      if (!plotted(index)) continue;
      const x = Math.round(chart.x(packets.seconds(index)));
      const tone = TONES.indexOf(packets.tone(index));
      if (tone >= 0)
        pixels[Math.round(chart.y(packets.positions[index])) * columns + x] |= 1 << tone;
    }
    const size = end - begin > 2000 ? 2 : 5;
    TONES.forEach((tone, bit) => {
      chart.pen.fillStyle = colour(tone);
      // A response is wide and flat, so that its request does not hide it.
      const [wide, tall] =
          tone === 'response' || tone === 'refusal' ? [size * 2, size / 2 + 1] : [size, size];
      for (let pixel = 0; pixel < pixels.length; ++pixel) {
        if (!(pixels[pixel] & 1 << bit)) continue;
        chart.pen.fillRect(
            pixel % columns - wide / 2, Math.floor(pixel / columns) - tall / 2, wide, tall);
      }
    });
  }

  /** @param {Packets} packets @param {number} begin @param {number} end */
  drawThroughput(packets, begin, end) {
    const chart = this.throughput;
    const bins = Math.ceil(chart.width / (end - begin > 2000 ? 2 : 8));
    const binSeconds = (this.span[1] - this.span[0]) / bins;
    const fresh = new Float64Array(bins);
    const all = new Float64Array(bins);
    for (let index = begin; index < end; ++index) {
      const bin = Math.floor((packets.seconds(index) - this.span[0]) / binSeconds);
      const rate = packets.size(index) * 8 / binSeconds;
      if (packets.flags(index) & Flag.FRESH) fresh[bin] += rate;
      if (packets.flags(index) & (Flag.FRESH | Flag.RESENT)) all[bin] += rate;
    }
    chart.axes([0, Math.max(1, ...all) * 1.05], (value) => scaled(value, 'b/s'));
    const width = chart.width / bins;
    [all, fresh].forEach((rates, layer) => {
      chart.pen.fillStyle = colour(layer === 0 ? 'resent' : 'data');
      rates.forEach((rate, bin) => {
        const left = Math.round(MARGIN.left + bin * width);
        const right = Math.round(MARGIN.left + (bin + 1) * width);
        if (layer === 0 && rate === fresh[bin]) return;
        chart.pen.fillRect(left, chart.y(rate), right - left, chart.y(0) - chart.y(rate));
      });
    });
  }
}
