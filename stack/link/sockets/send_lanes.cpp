#include "stack/link/sockets/send_lanes.hpp"

#include <utility>

#include "stack/base/error.hpp"
#include "stack/base/log.hpp"
#include "stack/link/sockets/port_group.hpp"

namespace softrnic::link {

bool SendLanes::advance() try {
  if (count_ == 1 || !std::exchange(has_sent_, false)) return false;
  const size_t next = (index_ + 1) % count_;
  if (next != 0 && !others_[next - 1]) {
    if (!wants_lanes(send_buffer_size(first_))) return keep_to_open_sockets();
    others_[next - 1] = open_source_socket_beside(first_);
  }
  index_ = next;
  return true;
} catch (const Error& error) {
  log(LogLevel::kInfo, "a source port keeps to {} sockets: {}", index_ + 1, error.what());
  return keep_to_open_sockets();
}

bool SendLanes::keep_to_open_sockets() {
  count_ = index_ + 1;
  index_ = 0;
  return count_ != 1;
}

}  // namespace softrnic::link
