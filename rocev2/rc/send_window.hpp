// Keeps requesters from sending more than a peer's socket buffer or ring can hold.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "stack/base/list.hpp"
#include "stack/base/time.hpp"

namespace softrnic::roce {

class SendWindow;

/// All the QPs that send to one peer share its receive buffer in turn.
class PeerBuffer {
 public:
  /// The buffer is this many times as large as the one that the windows were made for.
  uint32_t scale = 1;

 private:
  friend class SendWindow;

  uint64_t used_ = 0;
  List<Hook<PeerBuffer>, PeerBuffer> waiting_;
};

/// The window limits one QP's packets in flight. It shrinks at a loss and grows back slowly.
class SendWindow : private Hook<PeerBuffer> {
 public:
  /// A QP whose peer is silent for this long gives its share back, so it cannot starve the others.
  static constexpr Duration kLease = 20ms;

  /// The buffer holds `capacity` of this QP's packets. `wake` says that its turn has come.
  SendWindow(PeerBuffer& buffer, size_t capacity, std::function<void()> wake);
  SendWindow(const SendWindow&) = delete;
  SendWindow& operator=(const SendWindow&) = delete;
  ~SendWindow();

  uint32_t size() const { return probing_ ? 1 : std::min(size_, largest()); }
  /// The size when nothing has been lost, and the buffer has not been scaled.
  uint32_t basic_size() const { return basic_size_; }

  /// Returns how many more packets may leave. A QP that gets 0 for want of buffer is put in line.
  uint32_t open_turn(uint64_t in_flight);
  bool is_in_line() const { return is_linked(); }
  /// Ends a turn, or leaves the line, having put `packets` in flight.
  void close_turn(uint64_t packets, Time now);

  void on_acknowledged(uint64_t packets, Time now);
  /// All that was in flight is lost. With `probe`, packets leave singly until one is answered.
  void on_loss(bool probe);
  /// One packet is lost. Congestion loses many in a window, and so still shrinks it fast.
  void on_single_loss();

  Time lease_end() const { return charged_ == 0 ? kNever : renewed_ + kLease; }
  void release_all() { release(charged_); }

 private:
  static constexpr uint32_t kMostPackets = 256;

  uint32_t largest() const { return std::min(basic_size_ * buffer_.scale, kMostPackets); }
  bool has_room() const;
  void release(uint64_t packets);
  void wake_next();

  PeerBuffer& buffer_;
  std::function<void()> wake_;
  uint64_t packet_cost_;
  uint32_t basic_size_;
  uint32_t size_ = kMostPackets;
  uint64_t growth_ = 0;
  uint64_t charged_ = 0;
  Time renewed_;
  bool probing_ = false;
};

}  // namespace softrnic::roce
