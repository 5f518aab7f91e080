// Decides which chunk may leave next: the windows, loss detection and the retransmission timer.
#pragma once

#include "stack/net/tcp/congestion.hpp"
#include "stack/net/tcp/round_trip.hpp"
#include "stack/net/tcp/send_queue.hpp"

namespace softrnic::net::tcp {

/// With SACK, losses are found by time, with RACK-TLP (RFC 8985). Without, they are found by
/// duplicate ACKs, with NewReno (RFC 6582).
class Sender {
 public:
  /// The tail loss probe waits two round trips and this, for a peer that delays its ACK a little.
  static constexpr Duration kProbeSlack = 2ms;
  static constexpr Duration kMostPersistInterval = 10s;

  enum class Alarm : uint8_t { kNone, kRetransmit, kProbeWindow };

  /// The SYN is queued from the start.
  Sender(ChunkPool& pool, size_t most_chunks, Sequence initial, size_t segment_size);

  SendQueue& queue() { return queue_; }
  const SendQueue& queue() const { return queue_; }
  /// These are SND.UNA and SND.NXT. A retransmission does not move the latter back.
  Sequence unacknowledged() const { return unacknowledged_; }
  Sequence next_sequence() const { return next_; }
  size_t outstanding() const { return size_t(next_ - unacknowledged_); }
  /// An ACK is plausible if it lies in the range of RFC 5961 section 5.2.
  bool is_plausible(Sequence acknowledgment) const;

  /// The peer has acknowledged the SYN.
  void on_established(size_t segment_size, bool sack);
  /// Takes a plausible ACK. `window` is scaled, and `echo_age` is that of the echoed timestamp.
  void on_ack(const Segment& segment, uint32_t window, std::optional<Duration> echo_age, Time now);
  /// Whether this ACK, if it has no SACK blocks, can tell nothing of a loss or its repair.
  bool predicts(Sequence acknowledgment) const;
  void on_predicted_ack(Sequence sequence, Sequence acknowledgment, uint32_t window, Time now);
  /// The path has dropped what is longer than this (RFC 1191 section 6.4).
  void shrink_segments(size_t size);
  /// The peer has repeated its SYN, so it lacks ours.
  void repeat_syn();
  void stop();

  /// Whether the queue should take another record. Data that cannot leave soon is better left in
  /// the user's memory than copied to buffers that grow cold.
  bool has_room(bool link_is_stalled) const;
  bool has_work() const;
  /// Returns the chunk to send, or null when there is none or a window forbids it.
  Chunk* next(Time now);
  /// Returns how many new chunks of that size may leave in a row, with none to go before them.
  size_t begin_run(size_t size, Time now);
  void on_sent(Chunk& chunk, Time now);

  Time deadline() const { return std::min(timeout_at_, std::min(probe_at_, reorder_at_)); }
  Alarm on_time(Time now);

 private:
  /// A sample is what one ACK tells of the round trip.
  struct Sample {
    std::optional<Duration> round_trip;
    bool ambiguous = false;
  };

  void take_window(Sequence sequence, Sequence acknowledgment, uint32_t window);
  Sample take_acknowledged(Sequence acknowledgment, Time now);
  void restart_timers(Time now);
  void on_delivered(const Chunk& chunk, Sample& sample, Time now);
  void take_sack_blocks(const Header& header, Sample& sample, Time now);
  void judge_probe(const Header& header, bool is_duplicate);
  void detect_losses(Time now);
  void count_duplicates(bool advanced, bool is_duplicate);
  void declare_lost(Chunk& chunk);
  void reduce_window();

  void restart_if_idle(Time now);
  bool congestion_allows(const Chunk& chunk) const;
  bool fits_peer_window(const Chunk& chunk) const;
  Chunk* squeeze_into_window(Chunk& chunk, Time now);

  void arm_probe(Time now);
  void probe_tail(Time now);
  void time_out(Time now);

  SendQueue queue_;
  RoundTrip round_trip_;
  Congestion congestion_;
  bool sack_ = false;
  Sequence unacknowledged_;
  Sequence next_;

  /// These are SND.WND, MAX.SND.WND and SND.WL1.
  uint32_t window_ = 0;
  uint32_t largest_window_ = 0;
  Sequence window_sequence_;

  uint64_t transmissions_ = 0;
  Time last_sent_;
  /// The next chunk may leave whatever the congestion window says.
  bool forced_ = false;
  /// The persist timer has run out, so a segment may be as short as the window is.
  bool persisted_ = false;
  uint8_t window_probes_ = 0;

  /// Recovery lasts until this is acknowledged.
  std::optional<Sequence> recovery_end_;
  /// Losses among the transmissions up to this one have reduced the window already.
  uint64_t reduced_at_ = 0;
  uint32_t duplicate_acks_ = 0;

  /// This is the latest transmission that is known to have arrived, and how long it took.
  uint64_t delivered_order_ = 0;
  Duration delivered_round_trip_{};
  /// These are TLP.end_seq and TLP.is_retrans.
  std::optional<Sequence> probe_end_;
  bool probe_was_resent_ = false;

  /// This is the retransmission timer, or the persist timer while nothing is outstanding.
  Time timeout_at_ = kNever;
  Time probe_at_ = kNever;
  Time reorder_at_ = kNever;
};

}  // namespace softrnic::net::tcp
