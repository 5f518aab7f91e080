// A responder's READs and atomics: those it has yet to answer, and those it may have to repeat.
#pragma once

#include <optional>

#include "rocev2/qp/outbox.hpp"
#include "stack/base/ring.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::roce {

class Replies {
 public:
  /// A READ response could not be built, because its region has gone or a repeat overreaches.
  struct Denied {
    Psn psn;
    RemoteRange range;
    rdma::AccessFault fault;
    /// The READ has been answered before, so the request may be a copy that the network held back.
    bool may_be_stale;
  };

  Replies(const rdma::QueuePair& qp, const Path& path) : qp_(qp), path_(path) {}

  /// `limit` is the QP's `max_dest_rd_atomic`.
  void set_limit(size_t limit);
  /// Returns false when another request would be one more than the limit.
  bool has_room() const;
  bool pending() const { return cursor_ != history_.tail(); }

  /// Queues the reply to a READ, or to an atomic that has found `original`.
  void add(const Packet& request, uint32_t msn, uint64_t original = 0);
  /// Answers a duplicate request again, and runs nothing twice. Returns false if it is forgotten.
  bool repeat(const Packet& request);

  std::optional<Denied> transmit(Outbox& out, uint32_t burst);

 private:
  /// Packets are counted from the request's PSN.
  struct Reply {
    Psn psn;
    uint32_t packets = 1;
    uint32_t msn = 0;
    uint32_t srq = 0;
    Operation operation = Operation::kRead;
    bool sent_once = false;
    /// Every request for this reply has had the key of the first.
    bool has_one_key = true;
    /// The latest request asked for packets `begin` to `end`; `range` starts at `begin`.
    uint32_t begin = 0;
    uint32_t next = 0;
    uint32_t end = 1;
    RemoteRange range;
    uint64_t original = 0;
  };

  uint32_t packets_for(const Packet& request) const;
  void remember(const Reply& reply);
  bool keeps_last_back(const Reply& reply, uint32_t sent) const;
  /// Sends up to `most` packets, if the reply is in the middle of a READ. Returns how many.
  uint32_t send_middle(Reply& reply, uint32_t most, Outbox& out);
  rdma::AccessFault send_one(Reply& reply, Outbox& out);
  Denied give_up(Reply& reply, rdma::AccessFault fault);

  const rdma::QueuePair& qp_;
  const Path& path_;
  Ring<Reply> history_;
  /// The cursor is at the oldest reply that has packets left to send.
  uint64_t cursor_ = 0;
};

}  // namespace softrnic::roce
