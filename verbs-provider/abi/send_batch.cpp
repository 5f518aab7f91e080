#include "verbs-provider/abi/send_batch.hpp"

#include <algorithm>

namespace softrnic::provider {

SendBatch::SendBatch(const ibv_qp_cap& capacity)
    : capacity_(capacity),
      requests_(std::make_unique_for_overwrite<ibv_send_wr[]>(capacity.max_send_wr)),
      sges_(std::make_unique_for_overwrite<ibv_sge[]>(size_t{capacity.max_send_wr} *
                                                      capacity.max_send_sge)),
      inline_data_(std::make_unique_for_overwrite<uint8_t[]>(size_t{capacity.max_send_wr} *
                                                             capacity.max_inline_data)) {}

void SendBatch::start() {
  building_.lock();
  count_ = 0;
  latest_ = &discarded_;
  mistake_.reset();
}

ibv_send_wr& SendBatch::add(const ibv_qp_ex& qp, ibv_wr_opcode opcode) {
  const bool full = count_ == capacity_.max_send_wr;
  if (full && !mistake_) mistake_ = {ENOMEM, "there are more requests than cap.max_send_wr"};
  latest_ = full ? &discarded_ : &requests_[count_++];
  // The function that sets the data says whether it is inline.
  return *latest_ = {.wr_id = qp.wr_id,
                     .opcode = opcode,
                     .send_flags = qp.wr_flags & ~unsigned{IBV_SEND_INLINE}};
}

void SendBatch::set_list(std::span<const ibv_sge> list) {
  if (!expect(list.size() <= capacity_.max_send_sge, EINVAL, "num_sge exceeds cap.max_send_sge")) {
    return;
  }
  latest_->sg_list = &sges_[(count_ - 1) * capacity_.max_send_sge];
  latest_->num_sge = int(list.size());
  std::ranges::copy(list, latest_->sg_list);
}

void SendBatch::set_inline(std::span<const ibv_data_buf> buffers) {
  constexpr uint32_t kWithoutData =
      1U << IBV_WR_RDMA_READ | 1U << IBV_WR_ATOMIC_CMP_AND_SWP | 1U << IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (!expect((kWithoutData >> latest_->opcode & 1) == 0, EINVAL,
              "a READ or an atomic cannot have inline data")) {
    return;
  }
  uint8_t* const room = &inline_data_[(count_ - 1) * capacity_.max_inline_data];
  Writer out({room, capacity_.max_inline_data});
  for (const ibv_data_buf& buffer : buffers) {
    if (!expect(buffer.length <= out.rest().size(), EINVAL,
                "the data exceeds cap.max_inline_data")) {
      return;
    }
    out.bytes({static_cast<const uint8_t*>(buffer.addr), buffer.length});
  }
  const ibv_sge copy{reinterpret_cast<uintptr_t>(room), uint32_t(out.rest().data() - room), 0};
  set_list({&copy, 1});
  latest_->send_flags |= IBV_SEND_INLINE;
}

bool SendBatch::expect(bool allowed, int code, const char* reason) {
  if (mistake_) return false;
  if (!allowed) mistake_ = {code, reason};
  if (count_ == 0) mistake_ = {EINVAL, "data was set before any request was begun"};
  return !mistake_;
}

}  // namespace softrnic::provider
