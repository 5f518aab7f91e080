// A region's hold on its pages, wherever the program's later calls have made them go.
#pragma once

#include <array>

#include "stack/base/relaxed.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/memory/fault_net.hpp"
#include "stack/memory/gate.hpp"
#include "stack/memory/pages.hpp"
#include "stack/memory/piece.hpp"
#include "stack/memory/word_copy.hpp"
#include "stack/memory/write_watcher.hpp"

namespace softrnic::memory {

/// A plain copy reads a region's pages into the one, or writes the other into them.
struct OtherEnd {
  uint8_t* to = nullptr;
  const uint8_t* from = nullptr;
};

class Pin {
 public:
  enum class Use : uint8_t { kRead, kWrite };

  /// The range must not be empty.
  Pin(Range range, bool writable);
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

  bool writable() const { return first_.writable; }
  /// Whether the pages are where they were. The answer lasts as long as the caller's `Gate::Pass`.
  bool is_as_registered() const {
    return first_.range == registered_ && first_.reach == Piece::Reach::kDirect;
  }

  /// Calls `touch(bytes, offset)` for each part of the `registered` range in turn, with the bytes
  /// where they are now, and their offset in that range. An aligned word is never in two parts.
  /// Returns false if a part's pages are gone, or unless the access still `is_granted`. The caller
  /// holds a shard's lock. If `touch` only copies, the `other_end` of that allows a short cut.
  template <typename Touch>
  bool visit(Range registered, Use use, const Relaxed<bool>& is_granted, const Touch& touch,
             OtherEnd other_end = {}) const {
    if (const Gate::Pass pass; pass && is_as_registered()) [[likely]] {
      if (!is_granted) return false;
      const auto [to, from] = other_end;
      if ((to == nullptr && from == nullptr) || !WordCopy::suits(registered))
        return FaultNet::run(registered, touch);
      return use == Use::kRead ? WordCopy::run(to, registered.data(), registered.size())
                               : WordCopy::run(registered.data(), from, registered.size());
    }
    return visit_pieces(registered, use, is_granted, touch);
  }

 private:
  template <typename Touch>
  [[gnu::noinline]] bool visit_pieces(Range registered, Use use, const Relaxed<bool>& is_granted,
                                      Touch touch) const {
    return WriteWatcher::around(registered, use == Use::kWrite, [&] {
      return visit_under_gate(registered, use, is_granted, touch);
    });
  }

  template <typename Touch>
  bool visit_under_gate(Range registered, Use use, const Relaxed<bool>& is_granted,
                        const Touch& touch) const {
    const Gate gate;
    if (!is_granted) return false;
    auto piece = std::prev(pieces_.upper_bound(registered.begin));
    for (Range rest = registered; !rest.empty(); ++piece) {
      const Range part = rest.within({piece->registered, piece->registered + piece->range.size()});
      if (!visit_piece(*piece, part, part.begin - registered.begin, use, touch)) return false;
      rest.begin = part.end;
    }
    return true;
  }

  template <typename Touch>
  static bool visit_piece(const Piece& piece, Range registered, size_t offset, Use use,
                          const Touch& touch) {
    const Range now = registered.shifted(piece.range.begin - piece.registered);
    if (piece.reach == Piece::Reach::kDirect) return FaultNet::run(now, touch, offset);
    return piece.reach == Piece::Reach::kByForce && visit_by_force(now, offset, use, touch);
  }

  template <typename Touch>
  static bool visit_by_force(Range range, size_t offset, Use use, const Touch& touch) {
    const Uninterrupted uninterrupted;
    alignas(uint64_t) std::array<uint8_t, 4096> buffer;
    for (uintptr_t at = range.begin; at < range.end;) {
      const std::span part(buffer.data(), std::min(buffer.size(), range.end - at));
      if (!read_by_force(at, part)) return false;
      touch(part, offset + (at - range.begin));
      if (use == Use::kWrite && !write_by_force(at, part)) return false;
      at += part.size();
    }
    return true;
  }

  Pieces pieces_;
  Piece first_;
  Range registered_;
  uint32_t generation_;
};

}  // namespace softrnic::memory
