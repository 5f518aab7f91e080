#include "verbs-provider/shared_port/membership.hpp"

#include <poll.h>

#include "stack/base/log.hpp"
#include "stack/link/sockets/port_group.hpp"
#include "stack/link/sockets/steering.hpp"
#include "verbs-provider/shared_port/broker_start.hpp"
#include "verbs-provider/shared_port/control_socket.hpp"

namespace softrnic::broker {
namespace {

/// Another user's broker keeps the port for a moment after its last member.
constexpr Duration kTakenPatience = 500ms;
constexpr Duration kJoinPause = 2ms;
/// A process that cannot start a broker, as after `chroot`, looks this often for one.
constexpr Duration kRejoinPause = 50ms;
constexpr Duration kBetweenFailedStarts = 1s;

/// Returns false if the broker has left instead of answering.
bool receive_whole(const Descriptor& connection, MutableBytes message,
                   std::vector<Descriptor>& descriptors) {
  const ssize_t size = receive_with_descriptors(connection.get(), message, descriptors);
  if (size < 0 && errno == EAGAIN) refuse_silent_broker();
  return size == ssize_t(message.size());
}

bool is_greeted(const Descriptor& connection) {
  uint8_t version = 0;
  std::vector<Descriptor> unwanted;
  if (!receive_whole(connection, {&version, 1}, unwanted)) return false;
  if (version == kProtocolVersion) return true;
  refuse(EPROTO, "programs of another softrnic release have the UDP port; let them end first");
}

}  // namespace

Membership::Membership(std::filesystem::path broker_program)
    : broker_program_(std::move(broker_program)),
      watcher_("softrnic-member", [this](Watcher& thread) { watch(thread); }) {
  registry_.on_queued = [this] { watcher_.wake(); };
}

void Membership::join(uint16_t udp_port) {
  const std::lock_guard lock(joining_);
  if (!udp_port_) join_patiently(udp_port, nullptr);
}

link::Slot Membership::take_slot(uint16_t udp_port, SlotWish wish) {
  const std::lock_guard lock(joining_);
  link::Slot slot = join_patiently(udp_port, &wish);
  first_block_ = wish.first_block;
  wish_ = std::move(wish);
  return slot;
}

uint16_t Membership::claim_block(uint16_t wanted) {
  return registry_.ask({.verb = Verb::kClaimBlock, .binding = {{.port = wanted}}});
}

// Joining.

link::Slot Membership::join_patiently(uint16_t udp_port, SlotWish* wish) {
  for (const Time start = Clock::now(); Clock::now() < start + kAnswerTimeout;) {
    try {
      if (auto slot = try_join(udp_port, wish, true)) return *slot;
    } catch (const Error& error) {
      if (error.code() != EADDRINUSE || wish == nullptr || Clock::now() > start + kTakenPatience)
        throw;
    }
    std::this_thread::sleep_for(kJoinPause);
  }
  refuse_silent_broker();
}

std::optional<link::Slot> Membership::try_join(uint16_t udp_port, SlotWish* wish, bool may_start) {
  std::optional<Descriptor> connection = connect(udp_port, may_start);
  if (!connection || !is_greeted(*connection)) return std::nullopt;
  auto slot = wish != nullptr ? ask_for_slot(*connection, udp_port, *wish) : link::Slot();
  if (!slot) return std::nullopt;
  udp_port_ = udp_port;
  socket_ = slot->relay ? nullptr : slot->socket;
  const SharedDescriptor former =
      std::exchange(connection_, std::make_shared<Descriptor>(std::move(*connection)));
  registry_.attach(connection_);
  // A broker that we leave for another would take that for our death, and write the statistics.
  if (former) send_with_descriptors(former->get(), bytes_of(Request{.verb = Verb::kStatsFile}), {});
  watcher_.wake();
  return slot;
}

std::optional<Descriptor> Membership::connect(uint16_t udp_port, bool may_start) const {
  std::optional<Descriptor> connection = try_connect_to_broker(udp_port);
  auto sockets = connection || !may_start ? std::nullopt : BrokerSockets::try_open(udp_port);
  if (!sockets) return connection;
  sockets->port_had_members |= wish_.has_value();
  connection = try_connect(broker_name(udp_port));
  sockets->start_detached(broker_program_, {});
  return connection;
}

std::optional<link::Slot> Membership::ask_for_slot(const Descriptor& connection, uint16_t udp_port,
                                                   SlotWish& wish) const {
  const bool wants_lanes = link::wants_lanes(2 * link::largest_receive_buffer());
  const Request request{
      .verb = Verb::kTakeSlot,
      .ticket = 1,
      .space = uint16_t((wish.records ? kRecords : 0) | (wants_lanes ? kWantsLanes : 0)),
      .binding = {{.port = wish.first_block}}};
  const int own = socket_ ? socket_->get() : -1;
  Answer answer;
  std::vector<Descriptor> given;
  if (!send_patiently(connection.get(), bytes_of(request), {&own, socket_ ? 1U : 0U}) ||
      !receive_whole(connection, {reinterpret_cast<uint8_t*>(&answer), sizeof answer}, given)) {
    return std::nullopt;
  }
  answer.check();
  if (given.size() < 2) refuse(EMFILE, "no descriptor is left for the UDP port; raise `ulimit -n`");
  wish.first_block = answer.port;
  const auto socket = std::make_shared<Descriptor>(std::move(given[0]));
  const auto other = std::make_shared<Descriptor>(std::move(given[1]));
  link::enlarge_buffers(*socket);
  if (answer.relay_port != 0) return link::Slot{socket, nullptr, other, answer.relay_port};
  given.erase(given.begin(), given.begin() + 2);
  if (given.size() != link::kLanes) return link::Slot{socket, other, nullptr, udp_port};
  for (const Descriptor& lane : given) link::enlarge_buffers(lane);
  return link::Slot{socket, other, nullptr, udp_port,
                    std::make_shared<std::vector<Descriptor>>(std::move(given))};
}

// On the thread.

void Membership::watch(Watcher& thread) {
  std::unique_lock lock(joining_);
  if (udp_port_ && !connection_) rejoin();
  const SharedDescriptor watched = connection_;
  const bool is_lost = udp_port_ && !connection_;
  lock.unlock();
  const Time deadline = is_lost             ? Clock::now() + kRejoinPause
                        : registry_.flush() ? kNever
                                            : Clock::now() + 1ms;
  if (thread.wait(watched ? watched->get() : -1, POLLRDHUP, deadline) == 0) return;
  lock.lock();
  if (connection_ == watched) registry_.attach(connection_ = nullptr);
}

void Membership::rejoin() try {
  SlotWish* const wish = wish_ ? &*wish_ : nullptr;
  const auto slot = try_join(udp_port_.value(), wish, Clock::now() >= next_start_);
  if (!slot) return;
  if (wish != nullptr) wish->on_moved(*slot);
  has_complained_ = false;
  log(LogLevel::kInfo, "rejoined under a new broker");
} catch (const Error& error) {
  next_start_ = Clock::now() + kBetweenFailedStarts;
  if (std::exchange(has_complained_, true)) return;
  log(LogLevel::kWarn, "the broker has died, and cannot be replaced yet: {}", error.what());
}

// For the links.

void Membership::on_probed(uint16_t census, uint16_t index) {
  registry_.tell({.verb = Verb::kProbed, .id = index, .space = census});
}

void Membership::join(const net::Group& group) {
  if (!link::kernel_can_steer()) {
    refuse(EOPNOTSUPP, "multicast needs a kernel that steers UDP with BPF, and gVisor does not");
  }
  registry_.keep({.verb = Verb::kJoin, .to = group.address, .interface = group.interface});
}

void Membership::leave(const net::Group& group) {
  registry_.withdraw(Verb::kJoin,
                     {.verb = Verb::kLeave, .to = group.address, .interface = group.interface});
}

void Membership::lend(const SharedDescriptor& socket) noexcept {
  registry_.keep({.verb = Verb::kLend, .id = uint32_t(socket->get())}, socket);
}

void Membership::give_back(const SharedDescriptor& socket) noexcept {
  registry_.withdraw(Verb::kLend, {.verb = Verb::kGiveBack, .id = uint32_t(socket->get())});
}

}  // namespace softrnic::broker
