#include "verbs-provider/nic/backend.hpp"

#include <net/if.h>

#include "ddp/engine.hpp"
#include "rocev2/engine.hpp"
#include "stack/base/slowness.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/link/ethernet/ethernet_link.hpp"
#include "stack/link/ethernet/ethernet_tcp_link.hpp"
#include "stack/progress/datagram_task.hpp"
#include "stack/progress/stream_task.hpp"
#include "verbs-provider/config/real_rnics.hpp"

namespace softrnic::provider {
namespace {

/// No kernel finishes the work of our own TCP, so exit waits this long for its peers' ACKs.
constexpr Duration kAckPatience = 2s;
constexpr Duration kAckPollInterval = 100us;

net::LinkProperties explained(net::LinkProperties link, const Settings& settings) {
  // Many QPs may time out at once, and a look at sysfs is slow.
  struct Look {
    Time stale_at = kAtOnce;
    std::string cause;
  };
  link.explain_silence = [&settings,
                          looks = std::map<uint32_t, Look>()](uint32_t interface) mutable {
    Look& look = looks[interface];
    if (Clock::now() < look.stale_at) return look.cause;
    const Uninterrupted uninterrupted;
    std::array<char, IF_NAMESIZE> name{};
    if_indextoname(interface, name.data());
    const auto rnic = describe_rnic_in_the_way(settings, name.data());
    look = {Clock::now() + 10s, rnic ? "; " + *rnic : ""};
    return look.cause;
  };
  return link;
}

/// On a frame port, where no system call hides the cost of a virtual call, the task knows its link.
template <template <typename...> class Task, typename FrameLink, typename Engine, typename Link>
std::unique_ptr<progress::Task> join(Engine& engine, Link& link) {
  if (auto* const known = dynamic_cast<FrameLink*>(&link))
    return std::make_unique<Task<Engine, FrameLink>>(engine, *known);
  return std::make_unique<Task<Engine, Link>>(engine, link);
}

class RoceBackend final : public Backend {
 public:
  RoceBackend(Wire& wire, const Settings& settings, Wire::Owner owner)
      : wire_(wire),
        settings_(settings),
        shard_(owner.shard),
        link_(wire.open_datagrams(owner)),
        engine_(explained(link_->properties(), settings), *owner.counters, secure_random,
                shard_ == 0 ? wire.registry() : nullptr, link_.get()),
        task_(join<link::DatagramTask, link::EthernetLink>(engine_, *link_)) {
    engine_.avoid_numbers(
        [&wire](uint32_t number) { return wire.shard_of_qp(number).has_value(); });
    if (settings.first_qpn) {
      for (const uint16_t block : wire.further_blocks()) engine_.add_block(block);
      engine_.number_qps_from(*settings.first_qpn);
    }
    engine_.holds_acks = !settings.has_own_ip();
    engine_.slowness = slowness();
    engine_.uses_ecn = settings.ecn;
    engine_.recovers_fast = settings.fast_recovery;
  }

  rdma::Transport& transport() override { return engine_; }
  progress::Task& task() override { return *task_; }
  // A shard on sockets has blocks of its own. Those on a frame port draw on the same ones, which on
  // a shared port are all that there will be.
  void make_room_for_qp(size_t qps) override {
    if (!settings_.has_own_ip()) {
      if (engine_.is_short_of_numbers(engine_.qp_count()))
        engine_.add_block(wire_.claim_block(shard_));
      return;
    }
    while (settings_.dpdk && engine_.is_short_of_numbers(qps)) {
      engine_.add_block(uint16_t(next_block_++ % (net::kQpnBlocks - net::kBlocksInPrefix)));
    }
  }

  Time drain(Time now, Time limit) override {
    if (engine_.cm().has_disconnects() && now < limit + kAckPatience) {
      task_->transmit(now);
      return now + kAckPollInterval;
    }
    link_->flush(now);
    return std::max(link_->next_deadline(), now) < limit ? link_->next_deadline() : kNever;
  }

 private:
  Wire& wire_;
  const Settings& settings_;
  size_t shard_;
  std::unique_ptr<link::Link> link_;
  roce::Engine engine_;
  std::unique_ptr<progress::Task> task_;
  uint32_t next_block_ = net::block_of(link_->properties().first_qpn()) + net::kBlocksInPrefix;
};

class IwarpBackend final : public Backend {
 public:
  IwarpBackend(Wire& wire, const ddp::Options& options, Wire::Owner owner)
      : link_(wire.open_streams(owner)),
        engine_(*link_, options, *owner.counters, owner.shard),
        task_(join<link::StreamTask, link::EthernetTcpLink>(engine_, *link_)) {}

  rdma::Transport& transport() override { return engine_; }
  progress::Task& task() override { return *task_; }
  Time drain(Time now, Time limit) override {
    limit += allowance::kFinDelay;
    task_->receive(now);
    task_->transmit(now);
    const Time deadline = task_->next_deadline();
    const bool is_busy =
        link_->has_unacknowledged() ? now < limit + kAckPatience : std::max(deadline, now) < limit;
    return is_busy ? std::min(deadline, now + kAckPollInterval) : kNever;
  }

 private:
  std::unique_ptr<link::StreamLink> link_;
  ddp::Engine engine_;
  std::unique_ptr<progress::Task> task_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const Settings& settings, Wire& wire, Wire::Owner owner) {
  if (settings.transport == TransportKind::kRoce) {
    return std::make_unique<RoceBackend>(wire, settings, owner);
  }
  return std::make_unique<IwarpBackend>(wire, settings.iwarp, owner);
}

}  // namespace softrnic::provider
