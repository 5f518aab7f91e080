// Lists the connections and the findings, and joins them to the ladder and the plots.

/** @type {Record<string, string>} */
const NAMES = {
  rocev2: 'RoCEv2',
  rocev1: 'RoCEv1',
  iwarp: 'iWARP',
  send: 'SEND',
  write: 'WRITE',
  read: 'READ',
  atomic: 'atomic',
  sequence_naks: 'Sequence NAK',
  rnr_naks: 'RNR NAK',
  error_naks: 'Error NAK',
  cnps: 'CNP',
  retransmitted_packets: 'Retransmission',
  terminates: 'Terminate',
  capture_gaps: 'Capture gap',
  unexplained_gaps: 'Unexplained gap',
  losses: 'Loss',
  timeouts: 'Time-out',
  rejects: 'Reject',
  reordered_packets: 'Reordering',
  resets: 'TCP reset',
  zero_windows: 'Zero window',
};

/** @param {CheckReport} report @returns {Finding[]} Violations first, and then by frame. */
function findingsOf(report) {
  const others = [
    ...report.timeline.map((one) => ({...one, level: 'event', name: NAMES[one.event || '']})),
    ...report.quirks.map((one) => ({...one, level: 'quirk', name: `Known quirk: ${one.quirk}`})),
  ];
  return [
    ...report.violations.map(
        (one) => ({...one, level: 'violation', name: `Violation: ${one.rule}`})),
    ...others.sort((a, b) => a.frame - b.frame),
  ];
}

/** @param {Connection} connection @returns {string} */
function toneOf(connection) {
  return connection.violations !== 0    ? 'violation' :
      connection.diagnosis.length !== 0 ? 'event' :
                                          'fine';
}

/** @param {Connection} connection @returns {string} */
function kindOf(connection) {
  return `${NAMES[connection.transport]} ${connection.service}`.trim();
}

/** @param {Connection} connection @returns {string} */
function endsOf(connection) {
  return connection.ends.map((end) => end.name)
      .join(connection.paired_by === 'none' ? ' → ' : ' ↔ ');
}

/** @param {Connection} connection @returns {string[][]} */
function figuresOf(connection) {
  const {latency_us: latency, goodput_bits_per_second: goodput, stalls} = connection;
  const operations = Object.entries(connection.operations).filter(([, count]) => count !== 0);
  return [
    ['Packets', connection.packets.toLocaleString('en')],
    [
      'Operations',
      operations.map(([name, count]) => plural(count, NAMES[name])).join(', ') || 'none'
    ],
    ['Payload', scaled(connection.bytes, 'B')],
    ['Goodput', goodput === null ? '–' : scaled(goodput, 'b/s')],
    ['Latency, median', latency ? timeInWords(latency.p50 / 1e6) : '–'],
    ['Latency, 99%', latency ? timeInWords(latency.p99 / 1e6) : '–'],
    ['Retransmitted', connection.events.retransmitted_packets.toLocaleString('en')],
    ['Stalled', stalls.count === 0 ? 'never' : timeInWords(stalls.seconds)],
  ];
}

/** @param {string[][]} pairs @returns {HTMLElement[]} */
function definitions(pairs) {
  return pairs.map(([name, value]) => make('div', '', make('dt', '', name), make('dd', '', value)));
}

class Page {
  /** @param {CheckReport} report @param {Rows} rows */
  constructor(report, rows) {
    this.report = report;
    this.rows = rows;
    this.findings = this.listed = findingsOf(report);
    /** @type {Map<number, Finding[]>} */
    const byFrame = new Map();
    for (const finding of this.findings) {
      byFrame.set(finding.frame, [...byFrame.get(finding.frame) || [], finding]);
    }
    this.current = -1;
    /** @type {Packets|null} */
    this.packets = null;
    this.ladder = new Ladder(byFrame, (index) => this.showPacket(index));
    this.plots = new Plots((index) => this.showPacket(index));
    this.connectionList = new List(
        byId('connections'), 48, (index) => this.connectionEntry(index),
        (index) => this.showConnection(report.connections[index].id));
    this.findingList = new List(
        byId('findings'), 68, (index) => this.findingEntry(index),
        (index) => this.showFrame(this.listed[index].connection || 0, this.listed[index].frame));
  }

  start() {
    const {connections} = this.report;
    this.showTotals();
    this.offerTopics();
    this.connectionList.reset(connections.length);
    this.findingList.reset(this.listed.length);
    const field = /** @type {HTMLInputElement} */ (byId('goto'));
    field.addEventListener('change', () => this.goTo(Number(field.value)));
    const worst = connections.find((one) => one.violations !== 0) ||
        connections.find((one) => one.diagnosis.length !== 0) || connections[0];
    this.showConnection(worst ? worst.id : 0);
    window.addEventListener('hashchange', () => this.followAddress());
    this.followAddress();
  }

  followAddress() {
    const named = /^#frame=(\d+)$/.exec(location.hash);
    if (named) this.goTo(Number(named[1]));
  }

  showTotals() {
    const report = this.report;
    document.title = `${report.file} · softrnic check`;
    byId('file').textContent = report.file;
    byId('totals').textContent = [
      `${plural(report.frames, 'frame')} in ${timeInWords(report.seconds)}`,
      plural(report.roce_packets, 'RoCE packet'),
      plural(report.iwarp_fpdus, 'iWARP FPDU'),
      plural(report.connections.length, 'connection'),
    ].join(' · ');
    const violations = report.violation_count;
    byId('verdict').textContent =
        violations === 0 ? 'No violations' : plural(violations, 'violation');
    byId('verdict').className = violations === 0 ? 'fine' : 'violation';
    const warnings = [...report.warnings];
    if (report.trace.left_out !== 0) {
      warnings.push(
          `the ladders and plots lack the last ${plural(report.trace.left_out, 'packet')}; ` +
          '--connection makes a page for fewer');
    }
    byId('warnings').append(...warnings.map((text) => make('li', '', `Warning: ${text}`)));
  }

  offerTopics() {
    const menu = /** @type {HTMLSelectElement} */ (byId('topic'));
    const names = [...new Set(this.findings.map((finding) => finding.name))];
    menu.append(
        new Option('All kinds', ''), new Option('This connection\'s', 'connection'),
        ...names.map((name) => new Option(name)));
    menu.hidden = names.length === 0;
    menu.addEventListener('change', () => this.filterFindings());
  }

  filterFindings() {
    const wanted = /** @type {HTMLSelectElement} */ (byId('topic')).value;
    this.listed = this.findings.filter(
        (finding) => wanted === 'connection' ? finding.connection === this.current :
                                               !wanted || finding.name === wanted);
    this.findingList.reset(this.listed.length);
  }

  /** @param {number} index @returns {HTMLElement} */
  connectionEntry(index) {
    const connection = this.report.connections[index];
    return make(
        'div', `entry ${toneOf(connection)}`,
        make(
            'span', '', make('span', 'frame', plural(connection.packets, 'packet')),
            make('b', '', `${connection.id}. ${kindOf(connection)}`)),
        make('span', 'detail', endsOf(connection)));
  }

  /** @param {number} index @returns {HTMLElement} */
  findingEntry(index) {
    const finding = this.listed[index];
    const entry = make(
        'a', `entry ${finding.level}`,
        make(
            'span', '', make('span', 'frame', `frame ${finding.frame}`),
            make('b', '', finding.name)),
        make('span', '', finding.message));
    entry.title = finding.message;
    entry.setAttribute('href', `#frame=${finding.frame}`);
    return entry;
  }

  /** @param {number} id 0 for the packets that belong to no connection. */
  showConnection(id) {
    if (id === this.current) return;
    this.current = id;
    const index = this.report.connections.findIndex((one) => one.id === id);
    const connection = this.report.connections[index];
    this.connectionList.show(index);
    for (const part of ['diagnosis', 'figures', 'setup', 'plots']) byId(part).hidden = !connection;
    this.packets =
        new Packets(this.rows, id, Boolean(connection) && connection.transport === 'iwarp');
    if (connection) {
      this.describe(connection);
      this.plots.load(this.packets);
    } else {
      byId('title').textContent =
          this.rows.count === 0 ? 'No RDMA packets' : 'Packets of no known connection';
    }
    this.ladder.load(this.packets, connection ? connection.ends.map((end) => end.name) : ['', '']);
    if (/** @type {HTMLSelectElement} */ (byId('topic')).value === 'connection')
      this.filterFindings();
  }

  /** @param {Connection} connection */
  describe(connection) {
    const guessed = connection.paired_by === 'guess' ? ' (paired by a guess)' : '';
    byId('title').textContent =
        `${connection.id}. ${kindOf(connection)}: ${endsOf(connection)}${guessed}`;
    const lines = connection.diagnosis.map(({frame, text}) => {
      const line = make(
          'button', toneOf(connection), text[0].toUpperCase() + text.slice(1), ' ',
          make('span', 'frame', `frame ${frame}`));
      line.addEventListener('click', () => this.showFrame(connection.id, frame));
      return line;
    });
    if (lines.length === 0) lines.push(make('p', 'fine', 'Nothing went wrong.'));
    byId('diagnosis').replaceChildren(...lines.map((line) => make('li', '', line)));
    byId('figures').replaceChildren(...definitions(figuresOf(connection)));
    const setup = connection.ends.flatMap(
        (end) => [[end.name, end.setup], [`Private data of ${end.name}`, end.private_data]]);
    const known = definitions(setup.filter(([, value]) => value !== ''));
    byId('setup').children[1].replaceChildren(...known);
    byId('setup').hidden = known.length === 0;
  }

  /** @param {number} frame */
  goTo(frame) {
    if (this.rows.count !== 0) this.showFrame(this.rows.way(this.rows.find(frame)) >> 1, frame);
  }

  /** @param {number} connection @param {number} frame */
  showFrame(connection, frame) {
    this.showConnection(connection);
    if (this.packets && this.packets.count !== 0) this.showPacket(this.packets.find(frame));
  }

  /** @param {number} index */
  showPacket(index) {
    const packets = /** @type {Packets} */ (this.packets);
    this.ladder.show(index);
    if (this.current !== 0) this.plots.show(packets.seconds(index));
    history.replaceState(null, '', `#frame=${packets.frame(index)}`);
  }
}

/** @type {CheckReport} */
const embedded = JSON.parse(byId('report').textContent || '');
new Page(embedded, new Rows(byId('rows').textContent || '', embedded.trace)).start();
byId('rows').remove();
