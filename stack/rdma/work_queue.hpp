// Send and receive queues: work requests, checked and copied as they were posted.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <vector>

#include "stack/base/log.hpp"
#include "stack/base/rarely.hpp"
#include "stack/base/ring.hpp"
#include "stack/net/datagram.hpp"
#include "stack/rdma/later_verbs.hpp"
#include "stack/rdma/memory_window.hpp"

namespace softrnic::rdma {

/// A refusal says why a post failed. Posting is on the data path, so this is not an exception.
struct Refusal {
  int code;
  const char* reason;
  /// The queue will have room again, and a correct program may post until it hears this.
  bool is_back_pressure = false;

  LogLevel log_level() const { return is_back_pressure ? LogLevel::kDebug : LogLevel::kWarn; }
};

inline constexpr uint32_t kAnsweredOpcodes =
    1U << IBV_WR_RDMA_READ | 1U << kFlushOpcode | 1U << IBV_WR_ATOMIC_CMP_AND_SWP |
    1U << IBV_WR_ATOMIC_FETCH_AND_ADD | 1U << IBV_WR_ATOMIC_WRITE;

// The WQEs have no initialisers, so that a deep queue touches its pages only as it is used.

struct SendWqe {
  /// An RDMA operation works on this memory at the peer. Only an atomic or a FLUSH has operands.
  struct Remote {
    uint64_t address;
    uint32_t rkey;
    uint64_t compare_or_add;
    uint64_t swap;
  };
  struct Datagram {
    uint32_t remote_qp;
    uint32_t qkey;
  };

  /// A request with this flag fails when its turn comes. Its QP cannot do what it asks.
  static constexpr unsigned kImpossible = 1U << 31;

  uint64_t id;
  ibv_wr_opcode opcode;
  unsigned flags;
  uint32_t length;
  uint32_t sge_count;
  const ibv_sge* sges;
  /// This is null unless the data was copied at posting.
  const uint8_t* inline_data;
  /// The transport may note that so many WQEs, from this one on, are unsignalled, have this length,
  /// and take one position each. They can then complete together.
  uint64_t unsignalled_run;
  union {
    __be32 immediate;
    uint32_t invalidate_rkey;
  };
  uint32_t xrc_srq;
  /// A bind uses `binding`, a send on a UD QP `datagram`, and any other request `remote`.
  union {
    Remote remote;
    Datagram datagram;
    WindowBinding binding;
  };
  /// The transport notes here where the message lies in its sequence space.
  uint64_t position;

  SgeList list() const { return {sges, sge_count}; }
  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  bool is_write() const {
    return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  /// Whether data comes back: a READ or an atomic.
  bool fetches() const { return opcode == IBV_WR_RDMA_READ || is_atomic(); }
  /// Whether the request has a response of its own, and so counts against `max_rd_atomic`.
  bool is_answered() const { return (kAnsweredOpcodes >> opcode & 1) != 0; }
  /// Whether the request is done without the wire.
  bool is_local() const { return opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV; }
};
static_assert(sizeof(SendWqe) <= 96, "each post writes a whole WQE");

struct ReceiveWqe {
  uint64_t id;
  uint32_t length;
  uint32_t sge_count;
  const ibv_sge* sges;

  SgeList list() const { return {sges, sge_count}; }
};

/// A ring of WQEs, each with room for its scatter/gather list.
template <typename Wqe>
class WorkQueue : public Ring<Wqe> {
 public:
  WorkQueue(uint32_t depth, uint32_t max_sges)
      : Ring<Wqe>(depth),
        max_sges_(max_sges),
        sges_(std::make_unique_for_overwrite<ibv_sge[]>(this->slots() * max_sges)) {}

  /// This counts the queued requests, and those that have ended but keep their slots.
  uint32_t slots_in_use = 0;

 protected:
  bool has_room() const { return slots_in_use < this->capacity(); }
  bool fits(int sge_count) const { return uint32_t(sge_count) <= max_sges_; }

  Refusal no_room() const {
    if (this->capacity() == 0) return {ENOMEM, "the queue was created with room for no request"};
    if (this->empty())
      return {ENOMEM, "the queue is full until a completion of it is polled", true};
    return {ENOMEM, "the queue is full", true};
  }

  /// Copies the list of the WQE that is pushed next.
  const ibv_sge* keep(SgeList list) {
    ibv_sge* const room = sges_.get() + this->slot(this->tail()) * max_sges_;
    if (list.size() == 1) [[likely]] {
      // The program has just stored these, and one wide load would have to wait for the stores.
      room->addr = list.front().addr;
      room->length = list.front().length;
      room->lkey = list.front().lkey;
    } else {
      rarely([=] { std::ranges::copy(list, room); });
    }
    return room;
  }

 private:
  uint32_t max_sges_;
  std::unique_ptr<ibv_sge[]> sges_;
};

class SendQueue : public WorkQueue<SendWqe> {
 public:
  SendQueue(const ibv_qp_cap& capacity, bool datagrams);

  std::optional<Refusal> post(const ibv_send_wr& request);
  /// The same, for a SEND or WRITE on a connected QP.
  std::optional<Refusal> post_data(const ibv_send_wr& request);
  /// The newest WQE must be such a one. Returns whether it has one SGE, and so can be repeated.
  bool expect_repeats();
  /// Whether the request has the opcode, flags and number of SGEs which that WQE had, and
  /// `post_data` would take it.
  bool can_repeat(const ibv_send_wr& request) const;
  void repeat(const ibv_send_wr& request);
  /// Queues a request that is to fail, without looking at its addresses.
  std::optional<Refusal> post_impossible(const ibv_send_wr& request);
  /// The flow is a copy, so the program may destroy an address handle as soon as it has posted.
  const net::Flow& destination_of_front() const { return destinations_[slot(head())]; }

 private:
  std::optional<Refusal> check(const ibv_send_wr& request, int sge_count) const;
  /// Pushes the next WQE, whose operands are left to the caller.
  std::optional<Refusal> add(const ibv_send_wr& request, SgeList list, bool may_inline);
  const uint8_t* keep_inline(SgeList list);

  ibv_wr_opcode expected_opcode_{};
  unsigned expected_flags_ = 0;
  uint32_t max_inline_;
  std::unique_ptr<uint8_t[]> inline_data_;
  /// This is empty unless the queue sends datagrams.
  std::vector<net::Flow> destinations_;
};

class ReceiveQueue : public WorkQueue<ReceiveWqe> {
 public:
  using WorkQueue::WorkQueue;

  std::optional<Refusal> post(const ibv_recv_wr& request);
  /// Moves the oldest receive of `other`, and frees its slot there. There must be room for it.
  void take_from(ReceiveQueue& other);
};

}  // namespace softrnic::rdma
