#include "verbs-provider/broker/udp_port.hpp"

#include <csignal>

#include "stack/link/link.hpp"
#include "stack/link/sockets/multicast_groups.hpp"

namespace softrnic::broker {
namespace {

constexpr Duration kTimeToRejoin = 3s;
/// A socket that the broker does not hold may be closed at any time.
constexpr Duration kBetweenCensuses = 250ms;
constexpr unsigned kIdsInBlockShift = std::countr_zero(net::kQpnsInBlock) + roce::cm::kQpnShift;
/// A packet that is nobody's is shown to this many tenants at most.
constexpr int kMostShown = 16;
/// A port that has this many sockets gets no more lanes.
constexpr size_t kMostSocketsForLanes = 300;

}  // namespace

UdpPort::UdpPort(Descriptor socket, bool is_replacement, std::function<void()> wake)
    : socket_(std::move(socket)),
      number_(link::port_of(socket_.get())),
      wake_(std::move(wake)),
      receiver_(socket_.get(), number_),
      outlet_(number_, roce::seal),
      switchboard_(outlet_.properties(), kIdsInBlockShift,
                   [this](const net::Datagram& datagram, uint16_t block) {
                     send_to(*blocks_.owner(block), datagram);
                   }),
      complete_at_(is_replacement ? Clock::now() + kTimeToRejoin : kAtOnce) {
  switchboard_.expect_members_until(complete_at_);
  // If only one socket of the port takes a multicast packet, Linux may steer that like any other.
  link::take_all_groups(socket_.get(), true);
  if (!link::is_steered(socket_.get())) return;
  link::attach_steering(socket_, {}, 0);
  census_.emplace(socket_, number_, !is_replacement);
  steer();
}

// Tenants.

uint16_t UdpPort::admit(Tenant& tenant, uint16_t wanted_block, Berth& berth, Descriptor brought) {
  const std::lock_guard lock(mutex_);
  if (brought) {
    // The tenant is reading its socket, and so answers the census itself.
    berth = {std::move(brought), Seat{census_->own_seat().index}};
    census_->on_disturbed();
    wake_();
  } else {
    if (!berth.socket) berth.socket = link::open_port_socket(number_, true);
    link::lock_steering(berth.socket);
    berth.seat = census_->find(berth.socket, berth.seat);
  }
  tenant.seat = berth.seat;
  return enter(tenant, wanted_block);
}

// The steering program needs the lanes' indexes in a row, which only a tidy group can promise.
void UdpPort::give_lanes(Tenant& tenant, Berth& berth) {
  const std::lock_guard lock(mutex_);
  if (!census_->is_tidy()) return;
  if (berth.lanes.empty() && census_->size() < kMostSocketsForLanes) {
    berth.first_lane = uint16_t(census_->size());
    while (berth.lanes.size() < link::kLanes) {
      const Descriptor& lane = berth.lanes.emplace_back(link::open_port_socket(number_, true));
      census_->find(lane, std::nullopt);
      link::lock_steering(lane);
      // The kernel takes a while to begin stamping.
      link::stamp_arrivals(lane.get());
    }
  }
  if (berth.lanes.size() != link::kLanes) return;
  for (const Descriptor& lane : berth.lanes) link::UdpReceiver::drain(lane.get());
  tenant.first_lane = berth.first_lane;
}

uint16_t UdpPort::admit(Tenant& tenant, uint16_t wanted_block) {
  const std::lock_guard lock(mutex_);
  return enter(tenant, wanted_block);
}

uint16_t UdpPort::enter(Tenant& tenant, uint16_t wanted_block) {
  const uint16_t block = blocks_.claim(tenant, wanted_block);
  tenants_.push_back(&tenant);
  switchboard_.admit(tenant.cm, block);
  steer();
  return block;
}

void UdpPort::on_gone(Tenant& tenant, Berth& berth) {
  const std::lock_guard lock(mutex_);
  std::erase(tenants_, &tenant);
  switchboard_.on_death(tenant.cm);
  blocks_.release(tenant);
  for (const uint16_t block : tenant.blocks) (*gauges_)[block].capacity = 0;
  steering_is_stale_ = true;
  wake_();
  if (!berth.socket) return;
  link::take_all_groups(berth.socket.get(), false);
  if (census_->is_tidy()) return;
  // An idle socket would answer no census.
  berth = {};
  census_->on_disturbed();
}

Answer UdpPort::serve(Tenant& tenant, const Request& request) {
  const std::lock_guard lock(mutex_);
  switch (request.verb) {
    case Verb::kClaimBlock: {
      const uint16_t block = blocks_.claim(tenant, request.binding.name.port);
      steer();
      return {.port = block};
    }
    case Verb::kProbed:
      if (!tenant.seat || !census_->on_probed(*tenant.seat, request.space, uint16_t(request.id)))
        return {};
      steering_is_stale_ = true;
      break;
    case Verb::kMisrouted:
      if (tenant.seat) census_->request();
      break;
    case Verb::kWiden:
      tenant.reads_lanes = tenant.first_lane != 0;
      steer();
      return {};
    case Verb::kJoin:
      tenant.groups.insert(request.to);
      break;
    case Verb::kLeave:
      tenant.groups.extract(request.to);
      break;
    default:
      if (request.id >> kIdsInBlockShift != tenant.cm.slot) {
        refuse(EPERM, "ID {:#x} is another process's", request.id);
      }
      return switchboard_.serve(tenant.cm, request);
  }
  wake_();
  return {};
}

bool UdpPort::has_dead_claimant() {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(tenants_, [](const Tenant* tenant) {
    return !tenant->cm.claims.empty() && tenant->process > 0 && kill(tenant->process, 0) != 0 &&
           errno == ESRCH;
  });
}

void UdpPort::steer() {
  steering_is_stale_ = false;
  if (!census_) return;
  link::attach_steering(socket_, blocks_.steering(census_->is_tidy()), census_->own_seat().index);
}

bool UdpPort::has_unknown_sockets() {
  size_t known = 1;
  uint16_t last = census_->own_seat().index;
  for (const Tenant* const tenant : tenants_) {
    if (!tenant->seat) continue;
    ++known;
    last = std::max(last, tenant->seat->index);
  }
  return last >= known;
}

// Packets.

Time UdpPort::run(Time now) {
  const std::lock_guard lock(mutex_);
  if (steering_is_stale_) steer();
  // DREQs between two tenants come back to this socket, which is emptied before more are sent.
  constexpr size_t kMostAtOnce = 4 * roce::cm::DreqPace::kBurst;
  const auto take = [&](link::Arrival& arrival) { on_arrival(arrival, now); };
  for (size_t taken = 0, burst = 1; burst != 0 && taken < kMostAtOnce; taken += burst) {
    burst = receiver_.receive(take);
  }
  switchboard_.transmit(outlet_, now);
  Time deadline = outlet_.flush() ? switchboard_.next_deadline() : now + link::kRetryPause;
  if (census_) {
    census_->run(now);
    if (!census_->is_tidy() && has_unknown_sockets()) census_->request(kBetweenCensuses);
    deadline = std::min(deadline, steering_is_stale_ ? kAtOnce : census_->next_deadline());
  }
  return deadline;
}

bool UdpPort::is_busy() {
  const std::lock_guard lock(mutex_);
  return switchboard_.next_deadline() != kNever;
}

void UdpPort::on_arrival(link::Arrival& arrival, Time now) {
  auto& [datagram, envelope, was_steered, is_from_lane, burst] = arrival;
  if (envelope && envelope->kind() != link::Envelope::Kind::kStray) {
    if (!census_) return;
    if (envelope->kind() == link::Envelope::Kind::kDelivery) return census_->request();
    steering_is_stale_ |=
        census_->on_probed(census_->own_seat(), envelope->census, envelope->index());
    return;
  }
  if (datagram.flow.destination.is_multicast()) {
    for (const Tenant* const tenant : tenants_) {
      if (tenant->groups.contains(datagram.flow.destination)) send_to(*tenant, datagram);
    }
    return;
  }
  const Bytes packet = datagram.payload;
  const uint16_t block = link::destination_block(packet);
  if (const Tenant* const owner = blocks_.owner(block)) return send_to(*owner, datagram);
  const bool is_for_cm =
      packet.size() >= roce::kBthSize && net::destination_qp(packet) == roce::cm::kManagementQp;
  is_for_cm ? switchboard_.receive(datagram, now) : show_stray(block, datagram, now);
}

// Each tenant that records gets the packet to count and capture, or else the oldest does.
void UdpPort::show_stray(uint16_t block, const net::Datagram& datagram, Time now) const {
  if (now < complete_at_) return;
  const Tenant* oldest = nullptr;
  int shown = 0;
  for (const Tenant* const tenant : tenants_) {
    if (!blocks_.is_open_to(block, tenant->user)) continue;
    if (oldest == nullptr) oldest = tenant;
    if (tenant->records && shown++ < kMostShown) send_to(*tenant, datagram);
  }
  if (shown == 0 && oldest != nullptr) send_to(*oldest, datagram);
}

void UdpPort::put_back(const Tenant& tenant, const net::Datagram& datagram) {
  const std::lock_guard lock(mutex_);
  send_to(tenant, datagram, true);
}

void UdpPort::send_to(const Tenant& tenant, const net::Datagram& datagram, bool is_put_back) const {
  link::Envelope envelope(link::Envelope::Kind::kDelivery, tenant.seat ? tenant.seat->index : 0,
                          tenant.blocks.front());
  envelope.was_put_back = is_put_back ? 1 : 0;
  link::send_envelope(socket_.get(), tenant.seat ? number_ : tenant.relay_port, envelope, datagram);
}

}  // namespace softrnic::broker
