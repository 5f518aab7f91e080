// The ladder diagram: an arrow for each packet between the two ends.

class Ladder {
  /**
   * @param {Map<number, Finding[]>} findings By frame.
   * @param {(index: number) => void} onChoice
   */
  constructor(findings, onChoice) {
    this.findings = findings;
    /** @type {Packets|null} */
    this.packets = null;
    this.list = new List(byId('ladder'), 28, (index) => this.rung(index), onChoice);
  }

  /** @param {Packets} packets @param {string[]} ends */
  load(packets, ends) {
    this.packets = packets;
    byId('left-end').textContent = ends[0];
    byId('right-end').textContent = ends[1];
    byId('packet').replaceChildren(make('span', 'detail', 'Click a finding, a packet or a plot.'));
    this.list.reset(packets.count);
  }

  /** @param {number} index */
  show(index) {
    const packets = /** @type {Packets} */ (this.packets);
    const frame = packets.frame(index);
    this.list.show(index);
    byId('packet').replaceChildren(
        make(
            'p', packets.tone(index), make('b', '', `Frame ${frame}: ${packets.label(index)}`), ' ',
            make('span', 'detail', packets.details(index))),
        ...(this.findings.get(frame) || [])
            .map(
                (finding) =>
                    make('p', finding.level, make('b', '', finding.name), ' ', finding.message)));
  }

  /** @param {number} index @returns {HTMLElement} */
  rung(index) {
    const packets = /** @type {Packets} */ (this.packets);
    const frame = packets.frame(index);
    const pause = index === 0 ? 0 : packets.seconds(index) - packets.seconds(index - 1);
    const [finding] = this.findings.get(frame) || [];
    const tone = finding && finding.level === 'violation' ? 'refusal' : packets.tone(index);
    return make(
        'div', 'rung', make('span', 'frame', String(frame)),
        make('span', 'time', packets.seconds(index).toFixed(6)),
        make('span', pause >= 0.05 ? 'time pause' : 'time', index === 0 ? '' : timeInWords(pause)),
        make(
            'span', `wire ${tone} ${packets.from(index) === 0 ? 'forth' : 'back'}`,
            make('span', 'detail', make('b', '', packets.label(index)), packets.details(index))),
        make('span', `notes ${finding ? finding.level : ''}`, finding ? finding.message : ''));
  }
}
