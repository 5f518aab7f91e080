// Builds segments as FPDUs in a stream's buffer.
#pragma once

#include <array>

#include "ddp/segment.hpp"
#include "mpa/fpdu.hpp"
#include "stack/base/counters.hpp"
#include "stack/net/stream.hpp"

namespace softrnic::ddp {

/// Some RNICs refuse STag 0 even in a message that has no bytes.
constexpr uint32_t usable_stag(uint32_t stag, uint64_t length) {
  return stag == 0 && length == 0 ? 1 : stag;
}

class Outbox {
 public:
  Outbox(net::Stream& stream, mpa::Framing framing, Counters& counters)
      : stream_(stream),
        counters_(counters),
        framer_(framing),
        max_ulpdu_(mpa::max_ulpdu_size(stream.segment_size(), framing)),
        fills_segments_(stream.prefers_full_segments() && !framing.markers),
        has_runs_(!framing.markers),
        full_size_(framer_.wire_size(max_ulpdu_)),
        turn_size_(stream.turn_size()) {}

  void begin_turn(Time now) {
    now_ = now;
    turn_end_ = position() + turn_size_;
  }
  bool has_had_turn() const { return position() >= turn_end_; }

  /// These count the bytes of all FPDUs so far, and of those that the link has passed on.
  uint64_t position() const { return framer_.position(); }
  uint64_t delivered() const {
    return position() - std::min<uint64_t>(stream_.backlog(), position());
  }

  /// Sends the next segments of a message that has `left` bytes to go, and says how many they took.
  /// `fill(offset, room, crc)` writes those from `offset` on, perhaps through the running CRC, or
  /// returns false to abandon the segment. The CRC is taken from the copy, so it is right even if
  /// the program is changing the memory. Push-back gives nothing.
  template <typename Fill>
  std::optional<uint32_t> send(Header header, uint32_t left, Fill fill) {
    if (!header.tagged()) header.msn = last_msn_[*header.info().queue] + 1;
    auto piece = uint32_t(std::min<size_t>(left, max_ulpdu_ - header.size()));
    if (filled_ != 0) {
      piece = fit_to_segment(header, piece);
    } else if (piece != left && has_runs_) {
      const uint32_t taken = send_run(header, left, fill);
      return taken != 0 ? std::optional(taken) : std::nullopt;
    }
    const MutableBytes wire = stream_.reserve(framer_.wire_size(header.size() + piece));
    header.last = piece == left;
    if (wire.empty() || !build(wire, header, 0, piece, fill)) return std::nullopt;
    stream_.commit();
    if (fills_segments_) {
      filled_ =
          (filled_ + wire.size() > full_size_ ? wire.size() : filled_ + wire.size()) % full_size_;
    }
    if (!header.tagged() && header.last) ++last_msn_[*header.info().queue];
    counters_.add(Counter::kPacketsSent);
    counters_.add(Counter::kBytesSent, wire.size());
    return piece;
  }

  /// Sends a message that is short enough for any segment.
  bool send(const Header& header, Bytes payload) {
    const auto copy = [payload](uint32_t /*offset*/, MutableBytes room, RunningCrc* /*crc*/) {
      Writer(room).bytes(payload);
      return true;
    };
    return send(header, uint32_t(payload.size()), copy).has_value();
  }

  template <typename Message>
  bool send(Opcode opcode, const Message& message) {
    std::array<uint8_t, Message::kSize> payload;
    Writer out(payload);
    message.write(out);
    return send({.opcode = opcode}, payload);
  }

  void flush(Time now) {
    filled_ = 0;
    stream_.flush(now);
  }

 private:
  /// Shorter messages stay in one FPDU, and so are placed at once.
  static constexpr uint32_t kLongestUncut = 64;

  template <typename Fill>
  bool build(MutableBytes wire, const Header& header, uint32_t offset, uint32_t piece, Fill& fill) {
    const size_t size = header.size() + piece;
    Writer out(wire.first(mpa::kLengthSize + size));
    write_length_and_header(out, size, header);
    RunningCrc crc = mpa::Framer::begin_crc(wire);
    const bool runs = piece >= RunningCrc::kLeastPayload && framer_.takes_running_crc();
    if (!fill(offset, out.rest(), runs ? &crc : nullptr)) return false;
    framer_.seal(wire, size, crc);
    return true;
  }

  /// A run is the full segments ahead of a message's last one.
  template <typename Fill>
  class Run final : public net::RecordWriter {
   public:
    Run(Outbox& out, const Header& first, uint32_t piece, Fill fill)
        : out_(out), header_(first), piece_(piece), fill_(fill) {
      header_.last = false;
    }

    [[gnu::flatten]] bool write(MutableBytes wire) override {
      if (!out_.build(wire, header_, offset_, piece_, fill_)) return false;
      header_.offset += piece_;
      offset_ += piece_;
      return true;
    }

   private:
    Outbox& out_;
    Header header_;
    uint32_t piece_;
    uint32_t offset_ = 0;
    Fill fill_;
  };

  template <typename Fill>
  [[gnu::noinline]] uint32_t send_run(Header header, uint32_t left, Fill fill) {
    const auto piece = uint32_t(max_ulpdu_ - header.size());
    const size_t rest_of_turn = turn_end_ - std::min(turn_end_, position() + 1);
    const size_t most = std::min<size_t>((left - 1) / piece, rest_of_turn / full_size_ + 1);
    Run<Fill> run(*this, header, piece, fill);
    const size_t count = stream_.commit_run(full_size_, most, run, now_);
    counters_.add(Counter::kPacketsSent, count);
    counters_.add(Counter::kBytesSent, count * full_size_);
    return uint32_t(count * piece);
  }

  /// Cuts a piece of data short, so that its FPDU ends the TCP segment that has been begun.
  uint32_t fit_to_segment(const Header& header, uint32_t piece) const {
    const size_t overhead = mpa::kLengthSize + header.size() + mpa::kCrcSize;
    const size_t room = full_size_ - filled_;
    const bool is_data = header.tagged() || header.info().queue == kSendQueue;
    if (!is_data || piece <= kLongestUncut || room <= overhead) return piece;
    return uint32_t(std::min<size_t>(piece, room - overhead));
  }

  net::Stream& stream_;
  Counters& counters_;
  mpa::Framer framer_;
  size_t max_ulpdu_;
  bool fills_segments_;
  /// Markers would make the FPDUs of a run differ in size.
  bool has_runs_;
  /// The size of the longest FPDU, and how much of that the current TCP segment holds.
  size_t full_size_;
  size_t filled_ = 0;
  size_t turn_size_;
  uint64_t turn_end_ = 0;
  Time now_;
  std::array<uint32_t, kQueueCount> last_msn_{};
};

}  // namespace softrnic::ddp
