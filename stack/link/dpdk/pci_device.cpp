#include "stack/link/dpdk/pci_device.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "stack/base/text.hpp"

namespace softrnic::link {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMebibyte = 1 << 20;

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::optional<unsigned> number_in(const fs::path& file) {
  return parse_number(first_word_of(file), 0U, UINT32_MAX);
}

/// The last part of what a link points at, or nothing.
std::string target_of(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  std::error_code absent;
  std::vector<fs::path> entries(fs::directory_iterator(directory, absent), {});
  std::ranges::sort(entries);
  return entries;
}

bool is_uio(const std::string& driver) {
  return driver == "uio_pci_generic" || driver == "igb_uio";
}

/// DPDK reaches these NICs through the kernel's driver.
bool is_bifurcated(const std::string& driver) {
  return driver == "mlx5_core" || driver == "mlx4_core";
}

}  // namespace

PciDevice::PciDevice(std::string address, fs::path root)
    : address_(std::move(address)),
      root_(std::move(root)),
      directory_(root_ / "sys/bus/pci/devices" / address_) {}

bool PciDevice::exists() const { return fs::exists(directory_); }

std::optional<unsigned> PciDevice::numa_node() const { return number_in(directory_ / "numa_node"); }

bool PciDevice::has_iommu() const {
  return fs::exists(directory_ / "iommu_group") &&
         first_word_of(directory_ / "iommu_group/name") != "vfio-noiommu";
}

std::vector<std::string> PciDevice::problems(uint64_t hugepage_bytes,
                                             const Privileges& privileges) const {
  if (!first_word_of(directory_ / "class").starts_with("0x02")) {
    return {"it is not a network device; give an address from `lspci -D -d ::0200`"};
  }
  std::vector<std::string> found;
  const std::string driver = target_of(directory_ / "driver");
  if (!is_bifurcated(driver)) {
    check_binding(found);
    if (driver == "vfio-pci") check_group(found, privileges);
    if (!has_iommu() && !privileges.administers) {
      found.emplace_back(
          "without an IOMMU only root can drive it; let root own it with `softrnic port`, or boot "
          "with the IOMMU on");
    }
  }
  if (privileges.lockable_bytes < hugepage_bytes && (has_iommu() || is_bifurcated(driver))) {
    found.push_back(fmt::format(
        "this user may lock {} KiB of memory, and the NIC's buffers take {} MiB; as root, run "
        "`prlimit --memlock=unlimited --pid {}`, or raise memlock in /etc/security/limits.conf",
        privileges.lockable_bytes >> 10, hugepage_bytes / kMebibyte, getppid()));
  }
  check_hugepages(found, hugepage_bytes);
  return found;
}

std::string PciDevice::bind_command(const std::string& address) const {
  const char* const driver = has_iommu() ? "vfio-pci" : "uio_pci_generic";
  const bool loaded = fs::exists(root_ / "sys/bus/pci/drivers" / driver);
  return fmt::format("{}dpdk-devbind.py --bind={} {}",
                     loaded ? "" : fmt::format("modprobe {} && ", driver), driver, address);
}

void PciDevice::check_binding(std::vector<std::string>& problems) const {
  const std::string driver = target_of(directory_ / "driver");
  // Under uio, the NIC's physical addresses get past only an IOMMU that translates nothing.
  const bool translates =
      has_iommu() && first_word_of(directory_ / "iommu_group/type") != "identity";
  if (driver == "vfio-pci" || (is_uio(driver) && !translates)) return;
  const std::string cause = driver.empty()   ? "it is bound to no driver"
                            : is_uio(driver) ? "the IOMMU blocks it under " + driver
                                             : "the kernel's " + driver + " driver has it";
  problems.push_back(fmt::format("{}; as root, run `{}`", cause, bind_command(address_)));
}

void PciDevice::check_group(std::vector<std::string>& problems,
                            const Privileges& privileges) const {
  for (const fs::path& other : entries_of(directory_ / "iommu_group/devices")) {
    const std::string driver = target_of(other / "driver");
    if (driver.empty() || driver == "vfio-pci" || driver == "pci-stub" || driver == "pcieport")
      continue;
    problems.push_back(
        fmt::format("{} is in the same IOMMU group, and {} has it; as root, run `{}`",
                    other.filename().string(), driver, bind_command(other.filename())));
  }
  const std::string node = fmt::format("dev/vfio/{}{}", has_iommu() ? "" : "noiommu-",
                                       target_of(directory_ / "iommu_group"));
  if (access((root_ / node).c_str(), R_OK | W_OK) != 0) {
    problems.push_back(fmt::format("this user may not open /{0}; as root, run `chown {1} /{0}`",
                                   node, privileges.user));
  }
}

void PciDevice::check_hugepages(std::vector<std::string>& problems, uint64_t bytes) const {
  constexpr std::string_view kPrefix = "hugepages-";
  constexpr uint64_t kUsualPage = 2 * kMebibyte;
  const auto node = numa_node();
  std::string pools = fmt::format("sys/devices/system/node/node{}/hugepages", node.value_or(0));
  if (!node || !fs::exists(root_ / pools)) pools = "sys/kernel/mm/hugepages";
  uint64_t available = 0;
  for (const fs::path& pool : entries_of(root_ / pools)) {
    const uint64_t page = std::stoull(pool.filename().string().substr(kPrefix.size())) << 10;
    available += page * number_in(pool / "free_hugepages").value_or(0);
  }
  if (available >= bytes) return;
  const std::string count = fmt::format("{}/{}2048kB/nr_hugepages", pools, kPrefix);
  problems.push_back(fmt::format(
      "{} MiB of hugepages are free{}, and it needs {}; as root, run `echo {} >/{}`",
      available / kMebibyte, node ? fmt::format(" on its NUMA node {}", *node) : "",
      bytes / kMebibyte,
      number_in(root_ / count).value_or(0) + (bytes - available + kUsualPage - 1) / kUsualPage,
      count));
}

std::optional<std::string> PciDevice::core_problem(unsigned core) const {
  const auto node = numa_node();
  if (!node ||
      fs::exists(root_ / fmt::format("sys/devices/system/cpu/cpu{}/node{}", core, *node))) {
    return std::nullopt;
  }
  return fmt::format("--poll-core {} is not on its NUMA node, which slows it down; choose from {}",
                     core, first_word_of(directory_ / "local_cpulist"));
}

}  // namespace softrnic::link
