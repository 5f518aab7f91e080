#include "stack/rdma/work_queue.hpp"

#include "stack/rdma/address_handle.hpp"
#include "stack/rdma/limits.hpp"

namespace softrnic::rdma {
namespace {

uint64_t total_length(SgeList list) {
  if (list.size() == 1) return list.front().length;
  uint64_t length = 0;
  for (const ibv_sge& sge : list) length += sge.length;
  return length;
}

/// Fills in all but the list and the operands.
void describe(const ibv_send_wr& request, uint32_t length, SendWqe& wqe) {
  wqe.id = request.wr_id;
  wqe.opcode = request.opcode;
  wqe.flags = request.send_flags;
  wqe.immediate = request.imm_data;  // In both unions, this is `invalidate_rkey` too.
  wqe.xrc_srq = request.qp_type.xrc.remote_srqn & 0xffffff;
  wqe.length = length;
  wqe.inline_data = nullptr;
  wqe.unsignalled_run = 0;
}

void copy_remote(const ibv_send_wr& request, SendWqe& wqe) {
  wqe.remote.address = request.wr.rdma.remote_addr;
  wqe.remote.rkey = request.wr.rdma.rkey;
}

}  // namespace

SendQueue::SendQueue(const ibv_qp_cap& capacity, bool datagrams)
    : WorkQueue(capacity.max_send_wr, capacity.max_send_sge),
      max_inline_(capacity.max_inline_data),
      inline_data_(std::make_unique_for_overwrite<uint8_t[]>(slots() * max_inline_)),
      destinations_(datagrams ? slots() : 0) {}

std::optional<Refusal> SendQueue::post_data(const ibv_send_wr& request) {
  if (auto refusal = check(request, request.num_sge)) return refusal;
  // The operands come last, since the compiler would read the request again after their stores.
  SendWqe& wqe = next();
  if (auto refusal = add(request, {request.sg_list, size_t(request.num_sge)}, true)) return refusal;
  copy_remote(request, wqe);
  return std::nullopt;
}

bool SendQueue::expect_repeats() {
  const SendWqe& newest = (*this)[tail() - 1];
  expected_opcode_ = newest.opcode;
  expected_flags_ = newest.flags;
  return newest.sge_count == 1;
}

bool SendQueue::can_repeat(const ibv_send_wr& request) const {
  return request.opcode == expected_opcode_ && request.send_flags == expected_flags_ &&
         request.num_sge == 1 && request.sg_list->length <= kMaxMessageSize && has_room();
}

void SendQueue::repeat(const ibv_send_wr& request) {
  ++slots_in_use;
  SendWqe& wqe = next();
  wqe.sges = keep({request.sg_list, 1});
  push();
  describe(request, request.sg_list->length, wqe);
  wqe.sge_count = 1;
  copy_remote(request, wqe);
}

std::optional<Refusal> SendQueue::post(const ibv_send_wr& request) {
  constexpr uint32_t kWithoutList =
      1U << IBV_WR_BIND_MW | 1U << IBV_WR_LOCAL_INV | 1U << kFlushOpcode;
  const int sge_count = (kWithoutList >> request.opcode & 1) != 0 ? 0 : request.num_sge;
  if (auto refusal = check(request, sge_count)) return refusal;
  const SgeList list(request.sg_list, size_t(sge_count));
  SendWqe& wqe = next();
  wqe.opcode = request.opcode;
  if ((wqe.is_atomic() || wqe.opcode == IBV_WR_ATOMIC_WRITE) &&
      total_length(list) != sizeof(uint64_t)) {
    return Refusal{EINVAL, "an atomic's sg_list must be 8 bytes"};
  }
  if (wqe.opcode == IBV_WR_BIND_MW) {
    const auto& [window, key, range] = request.bind_mw;
    if (window == nullptr) return Refusal{EINVAL, "bind_mw.mw is null"};
    wqe.binding = {(window->rkey & ~0xffU) | (key & 0xff), range.mr != nullptr ? range.mr->lkey : 0,
                   range.addr, range.length, range.mw_access_flags};
  } else if (wqe.is_atomic() || wqe.opcode == kFlushOpcode) {
    const auto& atomic = request.wr.atomic;
    wqe.remote = {atomic.remote_addr, atomic.rkey, atomic.compare_add, atomic.swap};
  } else if (!destinations_.empty()) {
    destinations_[slot(tail())] = static_cast<const AddressHandle*>(request.wr.ud.ah)->flow;
    wqe.datagram = {request.wr.ud.remote_qpn & 0xffffff, request.wr.ud.remote_qkey};
  } else {
    wqe.remote = {request.wr.rdma.remote_addr, request.wr.rdma.rkey};
  }
  // ibv_post_send(3): the inline flag counts only on a SEND or WRITE.
  return add(request, list, !wqe.fetches());
}

std::optional<Refusal> SendQueue::check(const ibv_send_wr& request, int sge_count) const {
  constexpr unsigned kKnownFlags =
      IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
  if ((request.send_flags & ~kKnownFlags) != 0) {
    return Refusal{EINVAL, "send_flags has an unsupported bit"};
  }
  if (!fits(sge_count)) return Refusal{EINVAL, "num_sge is not within cap.max_send_sge"};
  if (!has_room()) return no_room();
  return std::nullopt;
}

std::optional<Refusal> SendQueue::add(const ibv_send_wr& request, SgeList list, bool may_inline) {
  const uint64_t length = total_length(list);
  if (length > kMaxMessageSize) return Refusal{EINVAL, "sg_list adds up to more than 2 GiB"};
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0 && may_inline;
  SendWqe& wqe = next();
  describe(request, uint32_t(length), wqe);
  if (is_inline) {
    if (length > max_inline_) return Refusal{EINVAL, "the data exceeds cap.max_inline_data"};
    wqe.inline_data = keep_inline(list);
    wqe.sges = nullptr;
    wqe.sge_count = 0;
  } else {
    wqe.sges = keep(list);
    wqe.sge_count = uint32_t(list.size());
  }
  push();
  ++slots_in_use;
  return std::nullopt;
}

[[gnu::cold, gnu::noinline]] std::optional<Refusal> SendQueue::post_impossible(
    const ibv_send_wr& request) {
  if (!has_room()) return no_room();
  push({.id = request.wr_id, .opcode = request.opcode, .flags = SendWqe::kImpossible});
  ++slots_in_use;
  return std::nullopt;
}

const uint8_t* SendQueue::keep_inline(SgeList list) {
  uint8_t* const room = inline_data_.get() + slot(tail()) * max_inline_;
  Writer out({room, max_inline_});
  for (const ibv_sge& sge : list) {
    out.bytes({reinterpret_cast<const uint8_t*>(sge.addr), sge.length});
  }
  return room;
}

std::optional<Refusal> ReceiveQueue::post(const ibv_recv_wr& request) {
  if (!fits(request.num_sge))
    return Refusal{EINVAL, "num_sge is not within cap.max_recv_sge, or an SRQ's max_sge"};
  if (!has_room()) return no_room();
  const SgeList list(request.sg_list, size_t(request.num_sge));
  const auto length = uint32_t(std::min<uint64_t>(total_length(list), kMaxMessageSize));
  push({request.wr_id, length, uint32_t(list.size()), keep(list)});
  ++slots_in_use;
  return std::nullopt;
}

void ReceiveQueue::take_from(ReceiveQueue& other) {
  ReceiveWqe wqe = other.front();
  wqe.sges = keep(wqe.list());
  push(wqe);
  ++slots_in_use;
  other.pop();
  --other.slots_in_use;
}

}  // namespace softrnic::rdma
