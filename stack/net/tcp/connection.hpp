// One TCP connection: the state machine of RFC 9293.
#pragma once

#include "stack/base/turns.hpp"
#include "stack/net/icmp.hpp"
#include "stack/net/stream.hpp"
#include "stack/net/tcp/output.hpp"
#include "stack/net/tcp/port_claim.hpp"
#include "stack/net/tcp/reassembly.hpp"
#include "stack/net/tcp/sender.hpp"

namespace softrnic::net::tcp {

struct Settings {
  size_t mtu = 1500;
  /// The receive window and the send queue each hold this many full segments.
  size_t window_segments = 128;
  /// A peer is probed after this much silence. RFC 9293 section 3.8.4 has that off by default.
  std::optional<Duration> keep_alive;
  /// A peer that has not acknowledged the last of our data after this long is asked to.
  std::optional<Duration> ack_request;
};

/// A connection's sequence numbers and timestamps start from these.
struct InitialNumbers {
  Sequence sequence;
  uint32_t timestamp_offset = 0;
};

using SendHook = Hook<struct SendTag>;
using NotifyHook = Hook<struct NotifyTag>;
using LinkWaitHook = Hook<struct LinkWaitTag>;

struct Context;

/// The handling of segments that arrive is in connection_input.cpp.
class Connection : public Timer, public SendHook, public NotifyHook, public LinkWaitHook {
 public:
  enum class State : uint8_t {
    kSynSent,
    kSynReceived,
    kEstablished,
    kFinWait1,
    kFinWait2,
    kCloseWait,
    kClosing,
    kLastAck,
    kTimeWait,
    kClosed,
  };

  /// A connection that makes no progress ends after these times: R2 of RFC 9293 section 3.8.3.
  static constexpr Duration kGiveUpAfter = 100s;
  static constexpr Duration kSynGiveUpAfter = 180s;
  /// TIME-WAIT lasts this long, as does FIN-WAIT-2 once the user has gone.
  static constexpr Duration kLinger = 60s;
  static constexpr Duration kKeepAliveInterval = 5s;
  static constexpr int kKeepAliveProbes = 6;
  static constexpr int kChallengesPerSecond = 10;

  /// Begins an active open. `flow` is the direction in which the connection sends.
  Connection(Context& context, const Flow& flow, const InitialNumbers& initial);
  /// Turns a new connection into a passive open that answers `syn`.
  void answer(const Header& syn, Time now);

  State state() const { return state_; }
  /// Returns when a segment last changed the state.
  Time state_since() const { return state_since_; }
  const Flow& flow() const { return flow_; }
  size_t segment_size() const { return sender_.queue().segment_size(); }
  /// Whether the peer may still lack something that it needs.
  bool has_unacknowledged() const;

  // The user calls these, through `Stream`.

  void set_user(StreamUser* user);
  void set_traffic_class(uint8_t traffic_class);
  MutableBytes reserve(size_t size);
  void commit() { backlog_ += sender_.queue().commit(); }
  size_t backlog() const { return backlog_; }
  void flush(Time now);
  /// Takes only as many of a run's records as may leave now.
  size_t send_run(size_t size, size_t most, RecordWriter& writer, Time now);
  void pause(bool paused);
  void finish();
  void abort();
  /// The user has gone. The connection keeps its port until it ends.
  void orphan(std::unique_ptr<PortClaim> claim);

  // The endpoint calls these. Only the first three call the user.

  /// Takes the next segment in order, as `receive` would, if the connection is in no special case.
  /// Otherwise it does nothing, and returns false.
  bool receive_predicted(const PlainHeader& header, Bytes payload, bool has_right_crc, Time now);
  std::optional<Drop> receive(const Segment& segment, Time now);
  void notify(Time now);
  std::optional<Drop> on_error(const DeliveryError& error);
  /// The connection has waited for the link, and may now queue a long record in any case.
  void end_link_wait();
  bool is_record_with_crc(Bytes payload) const {
    return user_ != nullptr && user_->is_record_with_crc(payload);
  }
  /// Whether this SYN may start a new connection in the place of this one.
  bool yields_to(const Header& syn) const;
  /// Goes on under another endpoint. Nothing may be in the send queue.
  void move_to(Context& context);
  /// Ends the connection without a word to the peer.
  void close();

  /// Returns false when the link pushes back.
  bool transmit(Time now);
  void on_time(Time now);

 private:
  /// No ACK waits beyond the burst that it answers: the peer's sends complete by it, and no kernel
  /// would send it for a process that has gone. Later values cover the earlier ones.
  enum class Ack : uint8_t { kNone, kWithAnySegment, kOnItsOwn };

  bool in_handshake() const { return state_ <= State::kSynReceived; }
  bool may_send_data() const {
    return state_ == State::kEstablished || state_ == State::kCloseWait;
  }
  /// These are RCV.NXT and RCV.WND.
  Sequence expected() const { return reassembly_.next() + size_t{peer_finished_}; }
  size_t window() const { return window_size_ - reassembly_.waiting(); }
  uint32_t timestamp(Time now) const;
  size_t own_mss() const;
  size_t options_size() const { return timestamps_ ? kTimestampsSize : 0; }

  void enter(State state, Time now);
  void fail(int error);
  void schedule();
  void schedule_notify();
  bool must_wait_for_link(size_t size);
  void deliver_waiting(Time now);
  Time linger_deadline() const;
  Time keep_alive_deadline() const;
  void give_up();

  void negotiate(const Header& syn, Time now);
  void establish(Time now);
  bool predicts(const PlainHeader& header, size_t size) const;
  std::optional<Drop> receive_in_syn_sent(const Segment& segment, Time now);
  std::optional<Drop> receive_synchronized(const Segment& segment, Bytes& in_order, Time now);
  std::optional<Drop> receive_reset(const Header& header, Time now);
  std::optional<Drop> check_timestamp(const Segment& segment, Time now);
  std::optional<Drop> check_sequence(const Segment& segment, Time now);
  std::optional<Drop> receive_ack(const Segment& segment, Time now);
  std::optional<Drop> receive_text(const Segment& segment, Bytes& in_order, Time now);
  void receive_fin(Time now);
  void note_acknowledgment(Sequence acknowledgment, uint32_t window);
  void note_timestamp(Sequence sequence, uint32_t value, Time now);
  Drop challenge(Drop reason, const Segment& segment, Time now);
  void owe_ack(Ack kind) { ack_ = std::max(ack_, kind); }

  bool send_queued(Time now);
  bool send_all(Time now);
  uint16_t window_field(uint8_t scale) const;
  Header make_header(Sequence sequence, uint8_t flags, Time now) const;
  PlainHeader make_plain_header(Sequence sequence, uint8_t flags, Time now) const;
  template <typename AnyHeader>
  bool send(const AnyHeader& header, Bytes payload, Time now);
  /// A segment without SACK blocks has a plain header, if its flags and the peer allow that.
  bool send(Sequence sequence, uint8_t flags, Bytes payload, Time now);
  bool send_unusual(Sequence sequence, uint8_t flags, Bytes payload, Time now);
  bool send_chunk(Chunk& chunk, Time now);
  void on_data_sent(Time ack_request_at);
  bool send_ack(Time now);
  bool send_sack(Time now);
  void request_ack(Time now);

  Context* context_;
  Flow flow_;
  State state_ = State::kSynSent;
  Time state_since_;
  Sender sender_;
  Reassembly reassembly_;
  /// The peer has not acknowledged this many of the user's bytes. They still count after a reset.
  size_t backlog_ = 0;

  /// These options are our offer until the peer's SYN comes, and from then on what was agreed.
  bool scaling_ = true;
  bool sack_ = true;
  bool timestamps_ = true;
  uint8_t own_scale_ = 0;
  uint8_t peer_scale_ = 0;
  size_t mss_;
  size_t window_size_;

  uint32_t timestamp_offset_;
  /// These are TS.Recent, when it was set, and Last.ACK.sent (RFC 7323 section 4.3).
  uint32_t recent_timestamp_ = 0;
  Time recent_timestamp_at_;
  Sequence last_ack_sent_;

  Ack ack_ = Ack::kNone;
  /// These bytes came twice, and the next ACK reports them (RFC 2883).
  std::optional<Range> duplicate_;
  /// The peer's FIN has this number, and may have come ahead of a gap.
  std::optional<Sequence> peer_fin_;
  bool peer_finished_ = false;
  bool probe_due_ = false;
  Time ack_request_at_ = kNever;
  bool reset_due_ = false;
  /// Each connection has its own limit, since a shared count would leak what others receive.
  RateLimit<kChallengesPerSecond> challenges_;

  Time last_heard_;
  /// This is the first time-out since the peer last made progress.
  Time stuck_since_ = kNever;
  int keep_alive_probes_ = 0;
  /// The latest ICMP error is kept to explain a time-out.
  int soft_error_ = 0;

  StreamUser* user_ = nullptr;
  std::unique_ptr<PortClaim> claim_;
  bool passive_ = false;
  bool orphaned_ = false;
  bool finishing_ = false;
  bool paused_ = false;
  bool pushed_back_ = false;
  bool has_waited_for_link_ = false;
  bool owes_on_connected_ = false;
  bool fin_was_reported_ = false;
  int error_ = 0;
};

/// The connections of an endpoint share this. A connection that is in no list is never visited.
struct Context {
  Context(IpLayer& ip, const Settings& chosen, Counters& shared_counters)
      : settings(chosen),
        counters(shared_counters),
        output(ip),
        chunks(chosen.mtu),
        rings(chosen.window_segments * chosen.mtu) {}

  Settings settings;
  Counters& counters;
  Output output;
  ChunkPool chunks;
  RingPool rings;

  Turns<Connection, SendTag> turns;
  List<Connection, NotifyTag> to_notify;
  /// The link has pushed back, and connections wait for their turns.
  bool stalled = false;
  /// The users of these have long records, which they are to keep until the link has room.
  List<Connection, LinkWaitTag> link_waiters;
};

}  // namespace softrnic::net::tcp
