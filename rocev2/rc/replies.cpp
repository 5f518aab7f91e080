#include "rocev2/rc/replies.hpp"

#include <utility>

#include "stack/rdma/range_reader.hpp"

namespace softrnic::roce {

void Replies::set_limit(size_t limit) {
  if (limit == history_.capacity()) return;
  Ring<Reply> old = std::exchange(history_, Ring<Reply>(limit));
  cursor_ = 0;
  for (; !old.empty() && limit != 0; old.pop()) remember(old.front());
}

// A requester that sends one more request has had the whole of the oldest reply, so a repeat of
// that one may be abandoned. If it has never been sent whole, the requester is over its limit.
bool Replies::has_room() const {
  return !history_.full() || (!history_.empty() && history_.front().sent_once);
}

void Replies::add(const Packet& request, uint32_t msn, uint64_t original) {
  const uint32_t packets = packets_for(request);
  remember({.psn = request.psn,
            .packets = packets,
            .msn = msn,
            .srq = request.srq,
            .operation = request.info().operation,
            .end = packets,
            .range = request.remote,
            .original = original});
}

uint32_t Replies::packets_for(const Packet& request) const {
  return request.info().operation == Operation::kRead ? path_.packets(request.remote.length) : 1;
}

void Replies::remember(const Reply& reply) {
  if (history_.full()) history_.pop();
  history_.push(reply);
  cursor_ = std::max(cursor_, history_.head());
}

// Newest first: after the PSNs have wrapped, a stale entry may have the same number.
bool Replies::repeat(const Packet& request) {
  const Operation operation = request.info().operation;
  const uint32_t packets = packets_for(request);
  for (uint64_t position = history_.tail(); position-- != history_.head();) {
    Reply& reply = history_[position];
    const int32_t index = request.psn - reply.psn;
    if (index < 0 || uint32_t(index) >= reply.packets) continue;
    if (reply.operation != operation || uint32_t(index) + packets > reply.packets) return false;
    reply.begin = reply.next = uint32_t(index);
    reply.end = reply.begin + packets;
    reply.has_one_key &= reply.range.rkey == request.remote.rkey;
    reply.range = request.remote;
    cursor_ = std::min(cursor_, position);
    return true;
  }
  return false;
}

[[gnu::flatten, gnu::noinline]] std::optional<Replies::Denied> Replies::transmit(Outbox& out,
                                                                                 uint32_t burst) {
  for (uint32_t sent = 0; pending();) {
    Reply& reply = history_[cursor_];
    if (reply.next == reply.end) {
      reply.sent_once = true;
      ++cursor_;
      continue;
    }
    if (sent + (keeps_last_back(reply, sent) ? 1 : 0) >= burst) break;
    uint32_t packets = send_middle(reply, burst - sent, out);
    if (packets == 0 && !out.blocked()) {
      if (const rdma::AccessFault fault = send_one(reply, out); fault != rdma::AccessFault::kNone)
        return give_up(reply, fault);
      packets = 1;
    }
    if (out.blocked()) break;
    sent += packets;
  }
  return std::nullopt;
}

// A last response is as long as the next READ's first, so they can share a segmented send.
bool Replies::keeps_last_back(const Reply& reply, uint32_t sent) const {
  return sent != 0 && reply.next != reply.begin && reply.next + 1 == reply.end &&
         cursor_ + 1 != history_.tail();
}

// Whatever stops the run is left to `send_one`, which names the fault.
uint32_t Replies::send_middle(Reply& reply, uint32_t most, Outbox& out) {
  constexpr Opcode kOpcode = Opcode::kReadResponseMiddle;
  if (reply.next == reply.begin || reply.next + 1 == reply.end || path_.service != Service::kRc)
    return 0;
  const uint32_t size = path_.mtu;
  const uint32_t limit = std::min(most, reply.end - 1 - reply.next);
  const ibv_sge run{reply.range.address + uint64_t{reply.next - reply.begin} * size, limit * size,
                    reply.range.rkey};
  const Psn first_psn = reply.psn + reply.next;
  const auto describe = [&](size_t index) {
    return Headers{.opcode = kOpcode, .destination_qp = path_.remote_qp, .psn = first_psn + index};
  };
  const auto fill = [&](const PacketBatch& batch) {
    rdma::RangeReader reader(
        {qp_.remote_access(run.lkey, run.addr, run.length, IBV_ACCESS_REMOTE_READ), run.lkey,
         run.addr});
    return batch.fill<kOpcode>(size, describe,
                               [&](MutableBytes payload, size_t index, RunningCrc* crc) {
                                 return reader.read(run, index * size, payload, crc);
                               });
  };
  const uint32_t count = out.send_run(path_, packet_size(kOpcode, size), limit, fill);
  reply.next += count;
  return count;
}

rdma::AccessFault Replies::send_one(Reply& reply, Outbox& out) {
  Headers headers;
  headers.opcode = Opcode::kAtomicAck;
  headers.psn = reply.psn + reply.next;
  headers.syndrome = Syndrome::ack();
  headers.msn = reply.msn;
  headers.original = reply.original;
  rdma::Access data;
  if (reply.operation != Operation::kAtomic) {
    headers.opcode = read_response_opcode(reply.next == reply.begin, reply.next + 1 == reply.end);
    const RemoteRange& range = reply.range;
    const uint64_t offset = uint64_t{reply.next - reply.begin} * path_.mtu;
    // An atomic WRITE or a FLUSH is answered like an empty READ.
    if (reply.operation == Operation::kRead && range.length != 0) {
      data =
          qp_.remote_access(range.rkey, range.address + offset, path_.piece(range.length, offset),
                            IBV_ACCESS_REMOTE_READ, reply.srq);
    }
  }
  headers.opcode = under(path_.service, headers.opcode);
  const auto copy = [&](MutableBytes payload) {
    data.fault = data.read(0, payload);
    return bool(data);
  };
  if (data && out.send(path_, headers, data.memory.size(), copy)) ++reply.next;
  return data.fault;
}

[[gnu::cold, gnu::noinline]] Replies::Denied Replies::give_up(Reply& reply,
                                                              rdma::AccessFault fault) {
  const Denied denied{reply.psn + reply.next, reply.range, fault,
                      reply.sent_once && reply.has_one_key};
  if (denied.may_be_stale) {
    reply.next = reply.end;
  } else {
    history_.clear();
    cursor_ = history_.tail();
  }
  return denied;
}

}  // namespace softrnic::roce
