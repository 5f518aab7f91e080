// A queue pair: its state, its two work queues, and how their work completes.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "stack/rdma/completion_queue.hpp"
#include "stack/rdma/denial.hpp"
#include "stack/rdma/qp_record.hpp"
#include "stack/rdma/shared_receive_queue.hpp"
#include "stack/rdma/transport.hpp"
#include "stack/rdma/work_queue.hpp"

namespace softrnic::rdma {

/// An arrival tells a receive how its message ended.
struct Arrival {
  ibv_wc_opcode opcode = IBV_WC_RECV;
  uint32_t length = 0;
  /// Immediate data is in network order.
  std::optional<uint32_t> immediate;
  bool solicited = false;
  /// The message has invalidated this key.
  std::optional<uint32_t> invalidated;

  /// Only a datagram names its sender, and comes behind a GRH.
  struct Sender {
    uint32_t qp;
    uint8_t service_level;
  };
  std::optional<Sender> sender;
};

/// A receive cannot take a message, and is to complete with `status`.
struct ReceiveFault {
  ibv_wc_status status;
  std::string reason;
};

class QueuePair {
 public:
  /// XRC_SEND has no receive CQ. XRC_RECV has only its XRC domain, whose SRQs bring PDs and CQs.
  struct Setup {
    ibv_qp_type type;
    ProtectionDomain* domain;
    CompletionQueue* send_cq;
    CompletionQueue* receive_cq;
    ibv_qp_cap capacity;
    bool signal_all;
    std::function<void(ibv_event_type)> on_event;
    std::function<void()> on_failure = [] {};
    SharedReceiveQueue* srq = nullptr;
    XrcDomain* xrc_domain = nullptr;
    /// The record outlives the QP. If there is none, the QP makes its own.
    QpRecord* record = nullptr;
  };

  QueuePair(Transport& transport, Setup setup);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  uint32_t number() const { return number_; }
  ibv_qp_state state() const { return attributes_.qp_state; }
  const ibv_qp_attr& attributes() const { return attributes_; }
  /// The setup holds the capacity that was granted, which may exceed what was asked for.
  const Setup& setup() const { return setup_; }

  QpRecord& record() const { return record_; }
  void count(PortCounter counter, uint64_t amount = 1) const {
    record_.counters.add(counter, amount);
  }

  // The program calls these.

  void modify(const ibv_qp_attr& change, int mask, const Port& port);
  std::optional<Refusal> post(const ibv_send_wr& request);
  /// Takes all the requests or none.
  std::optional<Refusal> post_all(std::span<const ibv_send_wr> requests);
  /// A send has just been queued. Returns whether it is a SEND or WRITE that can be repeated.
  bool expect_repeats();
  /// If it is, and nothing else has happened since, a request of the same kind needs none of the
  /// QP's checks. This is false for any other, and for one that `post` would refuse.
  bool can_repeat(const ibv_send_wr& request) const { return sends_.can_repeat(request); }
  void repeat(const ibv_send_wr& request) {
    ++record_.sends_queued;
    sends_.repeat(request);
  }
  std::optional<Refusal> post(const ibv_recv_wr& request);
  void store_every_byte_in_order() { order_ = Order::kEveryByte; }

  /// Whether the newest send is signalled and the one before it is not.
  bool ends_unsignalled_run() const { return latest_signals_ % 4 == 1; }

  Endpoint& endpoint() { return *endpoint_; }

  // The transport calls these.

  ProtectionDomain& domain() const { return *setup_.domain; }
  bool can_receive() const { return state() >= IBV_QPS_RTR && state() != IBV_QPS_ERR; }
  SendQueue& sends() { return sends_; }
  const ReceiveQueue& receives() const { return receives_; }

  /// Checks all the keys of a SEND's or WRITE's list, before any of the message leaves.
  AccessFault check_sg_list(const SendWqe& wqe) const { return domain().check(wqe.list(), 0); }
  /// Returns whether the send at `position` may go on after an access to its list. Completions keep
  /// their order, so a faulty send behind others just stalls, and fails when it is the oldest.
  bool check_send_access(uint64_t position, AccessFault fault) {
    if (fault != AccessFault::kNone && position == sends_.head()) fail_send(fault);
    return fault == AccessFault::kNone;
  }
  /// Copies part of a SEND's or WRITE's data.
  AccessFault gather(const SendWqe& wqe, uint64_t offset, MutableBytes to,
                     RunningCrc* crc = nullptr) const;
  /// Places part of the response to the oldest send, which is a READ or an atomic.
  AccessFault place_response(uint64_t offset, Bytes from) const {
    return domain().scatter(sends_.front().list(), offset, from, order_);
  }
  /// Carries out and completes the bind or invalidation at `position`. Returns false while earlier
  /// work is outstanding, which may need the key to repeat a packet or to place a response.
  bool execute_local(uint64_t position);

  /// Chooses the XRC SRQ that the next request goes to. Returns false if the domain has none such.
  bool select_srq(uint32_t number);
  /// Checks a peer's access. An empty one touches no memory, so its key is not looked at. With XRC,
  /// the keys are those of the PD of the SRQ that the request has named.
  Access remote_access(uint32_t key, uint64_t iova, uint64_t length, unsigned right,
                       uint32_t srq_number = 0) const;
  /// Returns all that a peer may write through the key. The QP must have a PD of its own.
  KeyRange remote_write_range(uint32_t key) const {
    return domain().access_all(key, IBV_ACCESS_REMOTE_WRITE, number_, order_);
  }
  /// These word a fault for the log: in a peer's access, or in the list of the oldest send.
  std::string explain(const Attempt& attempt, AccessFault fault) const;
  std::string explain_oldest_send(AccessFault fault) const;
  /// Checks a peer's FLUSH, whose key counts even if its range is empty.
  AccessFault check_flush(uint32_t key, uint64_t iova, uint64_t length, Flush flush) const;
  AccessFault remote_invalidate(uint32_t key);
  /// Whether there is a receive for the next message. It is then the front of `receives`.
  bool claim_receive() { return !receives_.empty() || claim_shared_receive(); }
  /// Places part of a message in that receive. `subject` names the message if it is too long.
  std::optional<ReceiveFault> place_in_receive(uint32_t offset, Bytes from, const char* subject);
  /// The first request that arrives while the QP is in RTR raises IBV_EVENT_COMM_EST.
  void on_request_arrived() {
    if (state() == IBV_QPS_RTR && !std::exchange(comm_est_reported_, true))
      raise(IBV_EVENT_COMM_EST);
  }
  bool is_established() const { return state() != IBV_QPS_RTR || comm_est_reported_; }

  /// Each of these ends the oldest work request of its queue.
  void complete_send(ibv_wc_status status = IBV_WC_SUCCESS);
  void complete_receive(const Arrival& arrival, ibv_wc_status status = IBV_WC_SUCCESS);
  /// Ends all the sends of the oldest one's `unsignalled_run`.
  void complete_unsignalled_run();
  /// Enters ERR. The work stays queued until `flush_if_failed`, so that the caller's view of
  /// the queues does not change under it.
  void fail(std::string_view reason);
  /// The oldest send ends in an error. That stops only the send queue of an unreliable QP.
  void fail_send(ibv_wc_status status, std::string_view reason);
  [[gnu::cold, gnu::noinline]] void fail_send(AccessFault fault) {
    fail_send(IBV_WC_LOC_PROT_ERR, explain_oldest_send(fault));
  }
  void flush_if_failed() {
    if (state() == IBV_QPS_ERR || state() == IBV_QPS_SQE) flush();
  }
  /// On iWARP the connection, rather than the program, changes the QP's state.
  void set_attributes(const ibv_qp_attr& attributes);
  /// The last work request that began before the move to SQD has completed.
  void finish_draining();
  void raise(ibv_event_type event) const { setup_.on_event(event); }

 private:
  /// Whether this is a SEND or WRITE that the QP can do, and that needs no address.
  bool is_connected_data(ibv_wr_opcode opcode) const;
  std::optional<Refusal> enqueue(const ibv_send_wr& request);
  std::optional<Refusal> enqueue_other(const ibv_send_wr& request);
  std::optional<Refusal> enqueue_impossible(const ibv_send_wr& request);
  void hold_early_sends();
  void release_early_sends();
  void count_error(ibv_wc_status status, bool is_send);
  /// Returns null if there is none, or if XRC's has been destroyed.
  SharedReceiveQueue* srq() const;
  bool claim_shared_receive();
  void count_users(int change);
  void publish_state();
  void on_overflow();
  void flush();
  void discard_work();

  Setup setup_;
  std::unique_ptr<QpRecord> own_record_ =
      setup_.record != nullptr ? nullptr : std::make_unique<QpRecord>();
  QpRecord& record_ = own_record_ ? *own_record_ : *setup_.record;
  ibv_qp_attr attributes_{};
  SendQueue sends_;
  /// With an SRQ, this holds only the receive that a message has claimed.
  ReceiveQueue receives_;
  /// This many sends have ended without a completion, since the last that had one.
  uint32_t unsignalled_ = 0;
  /// Has a bit for each of the latest sends that was signalled. The lowest is the newest.
  uint32_t latest_signals_ = 0;
  /// This many sends, which were posted before RTS, lie behind the tail of the queue.
  uint32_t early_sends_ = 0;
  uint32_t srq_number_ = 0;
  Order order_ = Order::kLastByteLast;
  bool comm_est_reported_ = false;
  bool last_wqe_reported_ = false;
  bool shares_receives_;
  std::unique_ptr<Endpoint> endpoint_;
  uint32_t number_;
  uint32_t opcodes_;
};

}  // namespace softrnic::rdma
