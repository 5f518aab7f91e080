#include "stack/link/sockets/local_pacer.hpp"

#include <linux/sock_diag.h>
#include <sys/socket.h>

#include "stack/link/sockets/interfaces.hpp"

namespace softrnic::link {
namespace {

/// A receiver that takes nothing for this long is stopped or dead, and must not stop us too.
constexpr Duration kLongestWait = 1s;

size_t slot_of(const net::Flow& flow) { return flow.stream >> 16; }

}  // namespace

LocalPacer::LocalPacer(std::vector<int> group) : group_(std::move(group)) {
  if (group_.empty()) return;
  for (const Interface& interface : list_interfaces()) {
    own_addresses_.insert(own_addresses_.end(), interface.addresses.begin(),
                          interface.addresses.end());
  }
}

bool LocalPacer::take_credit(const net::Flow& flow, size_t size) {
  const bool local = flow.source == flow.destination ||
                     std::ranges::find(own_addresses_, flow.destination) != own_addresses_.end();
  if (!local || slot_of(flow) >= group_.size()) return true;
  size_t& credit = receivers_[slot_of(flow)].credit;
  const size_t charge = net::LinkProperties::socket_charge(size);
  if (credit < charge) return false;
  credit -= charge;
  return true;
}

// Half the buffer is kept for the credit that all the members together may still hold.
bool LocalPacer::renew_credit(const net::Flow& flow, Time now) {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t length = sizeof memory;
  if (getsockopt(group_[slot_of(flow)], SOL_SOCKET, SO_MEMINFO, &memory, &length) != 0) return true;
  const size_t half = memory[SK_MEMINFO_RCVBUF] / 2;
  Receiver& receiver = receivers_[slot_of(flow)];
  const bool full = memory[SK_MEMINFO_RMEM_ALLOC] >= half;
  receiver.full_since = full ? std::min(receiver.full_since, now) : kNever;
  if (full && now - receiver.full_since < kLongestWait) return false;
  receiver.credit = half / kSlotCount;
  return true;
}

}  // namespace softrnic::link
