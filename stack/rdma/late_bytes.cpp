#include "stack/rdma/late_bytes.hpp"

namespace softrnic::rdma {

// Destructors use the list, also at exit and when there is no memory.
List<LateBytes, LateBytes>& LateBytes::all() {
  using All = List<LateBytes, LateBytes>;
  alignas(All) static std::array<std::byte, sizeof(All)> room;
  static All& list = *new (room.data()) All;
  return list;
}

// A forked child has its parent's too, in whatever state their threads have left them.
void LateBytes::place_all() {
  for (LateBytes& late : all()) {
    if (late.generation_ == Descriptor::fork_generation) late.place();
  }
}

[[gnu::cold, gnu::noinline]] AccessFault LateBytes::write(Access access, uint64_t offset,
                                                          Bytes from) {
  constexpr size_t kWord = sizeof(uint64_t);
  const MutableBytes to = access.memory.subspan(offset, from.size());
  const auto overlaps = [to](const Part& part) {
    const MutableBytes other = part.target.memory;
    return other.data() < to.data() + to.size() && to.data() < other.data() + other.size();
  };
  const bool is_relaxed = access.order == Order::kRelaxed;
  if (!is_relaxed || parts_.size() >= kMostParts || std::ranges::any_of(parts_, overlaps)) place();
  if (from.size() <= kWord || access.order == Order::kEveryByte || access.pin == nullptr) {
    return access.write_now(offset, from);
  }

  // A flag is most often the first or the last word, so those are what the rest must not pass.
  const size_t words = (from.size() + kWord - 1) / kWord;
  const size_t last = from.size() - kWord;
  const size_t end = std::min((2 * words + 2) / 3 * kWord, last);
  const size_t begin = std::min(words / 3 * kWord, end);
  AccessFault fault = access.write_now(offset, from.first(begin));
  const Bytes early = from.subspan(end, (is_relaxed ? from.size() : last) - end);
  if (fault == AccessFault::kNone) fault = access.write_now(offset + end, early);
  if (fault != AccessFault::kNone) return fault;
  keep(access, offset + begin, from.subspan(begin, end - begin));
  if (!is_relaxed) keep(access, offset + last, from.last(kWord));
  return AccessFault::kNone;
}

// The key was good when the bytes arrived, even if their own message goes on to invalidate it.
void LateBytes::keep(Access target, uint64_t offset, Bytes from) {
  static const Relaxed<bool> was_granted = true;
  target.memory = target.memory.subspan(offset, from.size());
  target.is_granted = &was_granted;
  parts_.push_back({target, {from.begin(), from.end()}});
}

[[gnu::cold, gnu::noinline]] void LateBytes::place() {
  for (const Part& part : parts_) part.target.write_now(0, part.bytes);
  parts_.clear();
}

}  // namespace softrnic::rdma
