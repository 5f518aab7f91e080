#include "tests/simulation/host.hpp"

#include <deque>

#include "ddp/engine.hpp"
#include "rocev2/engine.hpp"
#include "stack/link/ethernet/ethernet_link.hpp"
#include "stack/link/ethernet/ethernet_tcp_link.hpp"
#include "stack/progress/datagram_task.hpp"
#include "stack/progress/stream_task.hpp"
#include "tests/support/addresses.hpp"

namespace softrnic::world {
namespace {

link::EthernetSettings settings_of(const Fabric& fabric, const Host& host) {
  return {.mac = host.port.mac,
          .addresses = {{host.address, fabric.ipv6 ? 64U : 24U}},
          .udp_port = roce::kUdpPort,
          .mtu = fabric.ethernet_mtu,
          .vlan = fabric.vlan};
}

struct RoceShard {
  RoceShard(Dice& dice, const Fabric& /*fabric*/, Host& host, std::unique_ptr<link::FramePort> port,
            const link::EthernetSettings& settings, net::tcp::Directory& /*directory*/)
      : link(std::move(port), settings, host.counters),
        engine(link.properties(), host.counters, dice.source()) {
    engine.recovers_fast = !dice.one_in(3);
    engine.uses_ecn = !dice.one_in(4);
    engine.avoid_numbers(
        [owner = settings.shard_of_qp](uint32_t number) { return owner(number).has_value(); });
  }

  bool has_qp(uint32_t number) const { return engine.has_qp(number); }
  size_t connections() const { return engine.cm().communications(); }

  link::EthernetLink link;
  roce::Engine engine;
  link::DatagramTask<roce::Engine> task{engine, link};
};

struct IwarpShard {
  IwarpShard(Dice& dice, const Fabric& fabric, Host& host, std::unique_ptr<link::FramePort> port,
             const link::EthernetSettings& settings, net::tcp::Directory& directory)
      : link(std::move(port), settings, host.counters, dice.source()),
        engine(link, {host.mpa, fabric.strict}, host.counters, settings.queue->shard()) {
    link.serve_shard(directory);
  }

  static bool has_qp(uint32_t /*number*/) { return false; }
  size_t connections() const { return engine.connections(); }

  link::EthernetTcpLink link;
  ddp::Engine engine;
  link::StreamTask<ddp::Engine> task{engine, link};
};

/// Which shard reads the port first is drawn for each round.
template <typename Shard>
class ShardedHost final : public Host, private progress::Task {
 public:
  ShardedHost(Dice& dice, const Fabric& fabric, EthernetSwitch& network, size_t index)
      : Host(dice, fabric, index), dice_(dice), divider_(network.plug(index)) {
    link::EthernetSettings settings = settings_of(fabric, *this);
    settings.shard_of_qp = [this](uint32_t qp) -> std::optional<size_t> {
      for (size_t shard = 0; shard < shards_.size(); ++shard) {
        if (shards_[shard].has_qp(qp)) return shard;
      }
      return std::nullopt;
    };
    while (shards_.size() < shards) {
      auto queue = divider_.open_queue(shards_.size(), counters);
      queues_.push_back(settings.queue = queue.get());
      divider_.enroll(*queue);
      shards_.emplace_back(dice, fabric, *this, std::move(queue), settings, directory_);
    }
  }
  ShardedHost(const ShardedHost&) = delete;
  ShardedHost& operator=(const ShardedHost&) = delete;
  ~ShardedHost() override {
    while (!shards_.empty()) shards_.pop_back();
  }

  rdma::Transport& transport(size_t shard) override { return shards_[shard].engine; }
  progress::Task& task() override { return *this; }
  size_t connections() const override {
    size_t count = 0;
    for (const Shard& shard : shards_) count += shard.connections();
    return count;
  }

 private:
  size_t receive(Time now) override {
    size_t packets = 0;
    for (size_t turn = 0, first = dice_.below(shards); turn < shards; ++turn) {
      packets += shards_[(first + turn) % shards].task.receive(now);
    }
    return packets;
  }

  size_t transmit(Time now) override {
    size_t packets = 0;
    for (size_t shard = shards; shard-- != 0;) packets += shards_[shard].task.transmit(now);
    return packets;
  }

  Time next_deadline() const override {
    if (std::ranges::any_of(queues_, &link::PortDivider::Queue::has_handed_over)) return kAtOnce;
    Time deadline = kNever;
    for (const Shard& shard : shards_) deadline = std::min(deadline, shard.task.next_deadline());
    return deadline;
  }

  int descriptor() const override { return -1; }

  Dice& dice_;
  link::PortDivider divider_;
  net::tcp::Directory directory_;
  std::vector<link::PortDivider::Queue*> queues_;
  std::deque<Shard> shards_;
};

}  // namespace

Fabric Fabric::draw(Dice& dice, bool roce) {
  Fabric fabric{.roce = roce,
                .ipv6 = dice.one_in(3),
                .vlan = dice.pick<uint16_t>({0, 0, 0, 7}),
                .ethernet_mtu = dice.pick({1280U, 1500U, 1500U, 4200U, 9000U}),
                .strict = !roce && dice.one_in(4)};
  fabric.path_mtu = ibv_mtu(IBV_MTU_256 + dice.below(roce::path_mtu_for(fabric.ethernet_mtu)));
  return fabric;
}

std::unique_ptr<Host> Host::draw(Dice& dice, const Fabric& fabric, EthernetSwitch& network,
                                 size_t number) {
  if (fabric.roce) return std::make_unique<ShardedHost<RoceShard>>(dice, fabric, network, number);
  return std::make_unique<ShardedHost<IwarpShard>>(dice, fabric, network, number);
}

Host::Host(Dice& dice, const Fabric& fabric, size_t index)
    : number(index),
      address(test::host_address(index, fabric.ipv6)),
      port{.interface = "sim0",
           .mac = test::host_mac(index),
           .active = true,
           .ethernet_mtu = fabric.ethernet_mtu,
           .active_mtu = fabric.path_mtu,
           .gids = {net::IpAddress(), address}},
      mpa{.crc = !dice.one_in(3),
          .markers = dice.one_in(3),
          .revision = dice.pick<uint8_t>({1, 2, 2, 2}),
          .rtr = dice.pick<uint8_t>({mpa::kAnyRtr, mpa::kAnyRtr, mpa::kAnyRtr, mpa::kNoRtr,
                                     mpa::kSendRtr, mpa::kWriteRtr, mpa::kReadRtr})},
      keys(dice.source()),
      stores_in_order(dice.pick({false, true})),
      shards(dice.pick({1U, 1U, 2U, 3U})) {}

}  // namespace softrnic::world
