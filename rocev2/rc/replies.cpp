#include "rocev2/rc/replies.hpp"

#include <utility>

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
    // A last response is as long as the next READ's first, so they can share a segmented send.
    const bool awaits_next = sent != 0 && reply.next != reply.begin &&
                             reply.next + 1 == reply.end && cursor_ + 1 != history_.tail();
    if (sent++ + (awaits_next ? 1 : 0) >= burst) break;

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
    const bool left = data && out.send(path_, headers, data.memory.size(), copy);
    if (!data && reply.sent_once && reply.has_one_key) {
      reply.next = reply.end;
      return Denied{headers.psn, reply.range, data.fault, true};
    }
    if (!data) {
      history_.clear();
      cursor_ = history_.tail();
      return Denied{headers.psn, reply.range, data.fault, false};
    }
    if (!left) break;
    ++reply.next;
  }
  return std::nullopt;
}

}  // namespace softrnic::roce
