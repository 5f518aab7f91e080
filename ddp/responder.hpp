// Checks and places the peer's Sends and Writes, and answers its READs and atomics.
#pragma once

#include <variant>

#include "ddp/fault.hpp"
#include "ddp/outbox.hpp"
#include "stack/base/ring.hpp"
#include "stack/rdma/queue_pair.hpp"

namespace softrnic::ddp {

class Responder {
 public:
  /// An RTR Read may come whatever the IRD is.
  Responder(rdma::QueuePair& qp, Outbox& out)
      : qp_(qp), out_(out), replies_(std::max<size_t>(qp.attributes().max_dest_rd_atomic, 1)) {}

  /// Checks a segment's MSN and offset, and the size of a message whose opcode fixes one.
  Check check_order(const Segment& segment) const;
  /// Counts a segment that has passed `check_order`, whether it is a request or a response.
  void advance(const Segment& segment);
  bool lacks_receive(const Segment& segment) const {
    return segment.info().queue == kSendQueue && !qp_.claim_receive();
  }
  Check on_request(const Segment& segment);

  /// Sends one segment, or a run of full ones. Returns false if there is none that may leave now.
  bool send_next();
  bool has_replies() const { return !replies_.empty(); }
  bool in_mid_message() const { return begun_; }
  /// The fault is set if a READ's region has gone. `denied_request` is its rest, as a ULPDU.
  const Check& fault() const { return fault_; }
  std::vector<uint8_t> denied_request() const;

 private:
  struct Read : ReadRequest {
    uint32_t msn;
  };

  Check on_write(const Segment& segment);
  Check on_send(const Segment& segment);
  Check on_immediate(const Segment& segment);
  Check on_read(const Segment& segment);
  Check on_atomic(const Segment& segment);
  rdma::Access access(uint32_t stag, uint64_t offset, uint64_t length, unsigned right) const;
  bool send_read_response(Read& read);

  rdma::QueuePair& qp_;
  Outbox& out_;
  std::array<uint32_t, kQueueCount> last_msn_{};
  /// The Send in progress has placed this many bytes.
  uint32_t received_ = 0;
  /// The latest Write placed this many bytes, which Immediate Data right behind it reports.
  uint32_t written_ = 0;
  bool writing_ = false;

  Ring<std::variant<Read, AtomicResponse>> replies_;
  bool begun_ = false;
  Check fault_;
};

}  // namespace softrnic::ddp
