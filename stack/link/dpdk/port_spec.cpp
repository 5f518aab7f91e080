#include "stack/link/dpdk/port_spec.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <netinet/ether.h>
#include <unistd.h>

#include <bit>
#include <filesystem>

#include "stack/base/error.hpp"
#include "stack/base/text.hpp"
#include "stack/link/dpdk/pci_device.hpp"
#include "stack/link/sockets/interfaces.hpp"
#include "stack/net/frame.hpp"

namespace softrnic::link {
namespace {

namespace fs = std::filesystem;

constexpr uint16_t kDefaultRingSize = 1024;
/// What af_packet keeps in each frame besides the packet, rounded up.
constexpr uint32_t kAfPacketOverhead = 128;

uint32_t frame_size(uint32_t mtu) {
  return mtu + uint32_t{net::kEthernetHeaderSize + net::kVlanTagSize};
}

std::string argument(const DpdkPortSpec& spec, const std::string& key) {
  const auto found = spec.arguments.find(key);
  return found != spec.arguments.end() ? found->second : "";
}

uint32_t number(const DpdkPortSpec& spec, const std::string& key, uint32_t least, uint32_t most) {
  if (const auto value = parse_number(argument(spec, key), least, most)) return *value;
  refuse(EINVAL, "{} is '{}'; with this MTU it must be from {} to {}", key, argument(spec, key),
         least, most);
}

std::optional<Interface> kernel_interface(const DpdkPortSpec& spec) {
  const auto interfaces = list_interfaces();
  const auto found = std::ranges::find(interfaces, argument(spec, "iface"), &Interface::name);
  return found != interfaces.end() ? std::optional(*found) : std::nullopt;
}

void check_interface(const DpdkPortSpec& spec, uint32_t mtu) {
  const std::string name = argument(spec, "iface");
  const auto interface = kernel_interface(spec);
  if (!interface)
    refuse(ENODEV, "there is no interface '{}'; give iface=NAME from `ip link`", name);
  if (!interface->up) refuse(ENETDOWN, "{0} is down; run `ip link set {0} up`", name);
  if (interface->mtu < mtu) {
    refuse(EINVAL, "{0} has MTU {1}; give --mtu {1}, or run `ip link set {0} mtu {2}`", name,
           interface->mtu, mtu);
  }
}

void check_af_packet(const DpdkPortSpec& spec, uint32_t mtu) {
  check_interface(spec, mtu);
  const uint32_t frame = number(spec, "framesz", frame_size(mtu) + kAfPacketOverhead, 1 << 15);
  // The kernel starts each block with a new frame, and the driver expects no gaps.
  if (const uint32_t block = number(spec, "blocksz", frame, INT32_MAX); block % frame != 0) {
    refuse(EINVAL, "framesz {} does not divide blocksz {}; give a power of two", frame, block);
  }
  number(spec, "framecnt", 1, 1 << 15);
  // Starting a port sets the interface's flags, even to what they are.
  if (!has_capability(CAP_NET_RAW) || !has_capability(CAP_NET_ADMIN)) {
    refuse(EPERM,
           "af_packet needs CAP_NET_RAW and CAP_NET_ADMIN; run as root, or in a network namespace "
           "of your own");
  }
}

void check_af_xdp(const DpdkPortSpec& spec, uint32_t mtu) {
  check_interface(spec, mtu);
  if (argument(spec, "busy_budget") == "0") {
    refuse(EINVAL, "with busy_budget=0 the driver sleeps for a second at a time; leave it out");
  }
  if (!has_capability(CAP_NET_RAW) || !has_capability(CAP_NET_ADMIN) ||
      !has_host_capability(CAP_SYS_ADMIN)) {
    refuse(EPERM, "af_xdp needs root; let root own the port with `softrnic port`");
  }
}

std::vector<std::string> af_xdp_doubts(const DpdkPortSpec& spec) {
  const std::string name = spec.kernel_interface_name();
  if (spec.arguments.contains("start_queue") ||
      !fs::exists(fs::path("/sys/class/net") / name / "queues/rx-1")) {
    return {};
  }
  return {
      fmt::format("{0} has several queues, and only the first is read; as root, run `ethtool -L "
                  "{0} combined 1`",
                  name)};
}

bool forgoes_hugepages(const std::vector<std::string>& eal_arguments) {
  return std::ranges::count(eal_arguments, "--no-huge") != 0;
}

void check_pci(const DpdkPortSpec& spec) {
  if (!PciDevice(spec.name).exists()) {
    refuse(ENODEV,
           "there is no PCI device {}; give an address from `lspci -D`, or a virtual device such "
           "as net_memif0,role=server,socket=PATH",
           spec.name);
  }
}

}  // namespace

DpdkPortSpec DpdkPortSpec::parse(const std::string& text) {
  const std::vector<std::string> items = split_list(text);
  if (items.empty()) refuse(EINVAL, "'{}' names no port", text);
  DpdkPortSpec spec;
  spec.name = to_lower(items.front());
  if (spec.name.starts_with("net_memif")) {
    spec.kind = Kind::kMemif;
  } else if (spec.name.starts_with("net_af_packet")) {
    spec.kind = Kind::kAfPacket;
  } else if (spec.name.starts_with("net_af_xdp")) {
    spec.kind = Kind::kAfXdp;
  } else if (spec.name.starts_with("net_")) {
    spec.kind = Kind::kOtherVirtual;
  } else if (std::ranges::count(spec.name, ':') == 1) {
    spec.name = "0000:" + spec.name;
  }
  for (const std::string& item : std::span(items).subspan(1)) {
    const size_t equals = item.find('=');
    if (equals == std::string::npos) refuse(EINVAL, "'{}' is not KEY=VALUE", item);
    const std::string key = to_lower(item.substr(0, equals));
    const std::string value = item.substr(equals + 1);
    spec.arguments[key] = key == "role" || key == "socket-abstract" ? to_lower(value) : value;
  }
  return spec;
}

memif::Options DpdkPortSpec::memif_options(uint32_t mtu) const {
  return memif::Options::parse(arguments, frame_size(mtu));
}

std::string DpdkPortSpec::kernel_interface_name() const {
  return kind == Kind::kAfPacket || kind == Kind::kAfXdp ? argument(*this, "iface") : "";
}

void DpdkPortSpec::complete(uint32_t mtu, const net::IpAddress& own_address) {
  const auto fill = [this](const char* key, const auto& value) {
    arguments.try_emplace(key, fmt::to_string(value));
  };
  if (kind == Kind::kMemif) {
    fill("role", "client");
    // An abstract socket checks no credentials.
    fill("socket-abstract", "no");
    fill("bsize", (frame_size(std::max(mtu, default_mtu())) + 63) / 64 * 64);
    fill("rsize", 8);
    // A random MAC would leave the peer's neighbour entry stale after a restart.
    fill("mac", net::to_string(net::mac_for(own_address)));
    if (const std::string file = argument(*this, "socket");
        !file.empty() && argument(*this, "socket-abstract") != "yes") {
      arguments["socket"] = fs::absolute(file);
    }
  } else if (kind == Kind::kAfPacket) {
    const uint32_t frame = parse_number(argument(*this, "framesz"), 1U, UINT32_MAX)
                               .value_or(std::bit_ceil(frame_size(mtu) + kAfPacketOverhead));
    fill("framesz", frame);
    fill("blocksz", std::max<int64_t>(frame, sysconf(_SC_PAGESIZE)));
    // The driver locks both rings in memory. Some of the allowance is left to the program.
    const uint64_t lockable = Privileges::of_this_process().lockable_bytes / 3 / frame;
    fill("framecnt", std::bit_floor(std::clamp<uint64_t>(lockable, 2, kDefaultRingSize)));
  }
}

void DpdkPortSpec::check(uint32_t mtu) const {
  if (kind == Kind::kMemif) {
    memif_options(mtu);
    if (!mac()) refuse(EINVAL, "mac is '{}', which is no MAC address", argument(*this, "mac"));
  }
  if (kind == Kind::kAfPacket) check_af_packet(*this, mtu);
  if (kind == Kind::kAfXdp) check_af_xdp(*this, mtu);
  if (kind == Kind::kPci) check_pci(*this);
}

std::vector<std::string> DpdkPortSpec::doubts(uint32_t mtu,
                                              const std::vector<std::string>& extra_eal_arguments,
                                              std::span<const unsigned> poll_cores) const {
  if (kind == Kind::kAfXdp) return af_xdp_doubts(*this);
  if (kind != Kind::kPci) return {};
  // The buffers of both rings and of the caches, and room for DPDK's own structures.
  const uint64_t memory = uint64_t{3} * ring_size() * buffer_size(mtu) + (24 << 20);
  const PciDevice device(name);
  auto found = device.problems(forgoes_hugepages(extra_eal_arguments) ? 0 : memory,
                               Privileges::of_this_process());
  for (const unsigned core : poll_cores) {
    if (const auto far = device.core_problem(core)) found.push_back(*far);
  }
  return found;
}

std::optional<net::MacAddress> DpdkPortSpec::mac() const {
  if (!kernel_interface_name().empty()) {
    const auto interface = kernel_interface(*this);
    return interface ? std::optional(interface->mac) : std::nullopt;
  }
  ether_addr parsed{};
  if (ether_aton_r(argument(*this, "mac").c_str(), &parsed) == nullptr) return std::nullopt;
  return std::bit_cast<net::MacAddress>(parsed);
}

uint16_t DpdkPortSpec::ring_size() const {
  if (kind == Kind::kAfPacket) return uint16_t(number(*this, "framecnt", 1, 1 << 15));
  return kDefaultRingSize;
}

uint32_t DpdkPortSpec::buffer_size(uint32_t mtu) const {
  if (kind == Kind::kAfPacket) return number(*this, "framesz", 1, 1 << 15);
  // Some NICs take buffer sizes in whole kilobytes only, and put a CRC or a header in them.
  constexpr uint32_t kExtra = 64;
  return (frame_size(std::max(mtu, default_mtu())) + kExtra + 1023) / 1024 * 1024;
}

std::vector<std::string> DpdkPortSpec::eal_arguments(const std::vector<std::string>& extra) const {
  std::string device = name;
  for (const auto& [key, value] : arguments) device += fmt::format(",{}={}", key, value);
  std::vector<std::string> all{"--no-telemetry", "--no-huge", "--no-shconf",
                               "--no-pci",       "--vdev",    device};
  if (kind == Kind::kPci) {
    all = {"--no-telemetry", forgoes_hugepages(extra) ? "--no-shconf" : "--in-memory", "-a",
           device};
  }
  all.insert(all.end(), extra.begin(), extra.end());
  return all;
}

}  // namespace softrnic::link
