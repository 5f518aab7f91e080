// What is said about a PCI NIC, on a made-up sysfs. Real ones are tested in a guest.

#include "stack/link/dpdk/pci_device.hpp"

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

namespace softrnic::link {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// A NIC on node 1 that is ready for DPDK under vfio, until a test spoils that.
class Sysfs : public testing::Test {
 protected:
  Sysfs() {
    write(nic / "class", "0x020000");
    write(nic / "numa_node", "1");
    write(nic / "local_cpulist", "8-15");
    write(group / "type", "DMA");
    write(root / "dev/vfio/12", "");
    write(root / "sys/devices/system/cpu/cpu8/node1/cpulist", "8-15");
    write(pages / "free_hugepages", "16");
    write(pages / "nr_hugepages", "100");
    point(nic / "iommu_group", group);
    point(group / "devices/0000:3b:00.0", nic);
    point(nic / "driver", "vfio-pci");
  }
  ~Sysfs() override { std::filesystem::remove_all(root); }

  using Path = std::filesystem::path;

  static void write(const Path& file, const char* text) {
    create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }
  static void point(const Path& link, const Path& target) {
    create_directories(link.parent_path());
    std::filesystem::remove(link);
    create_symlink(target, link);
  }

  std::vector<std::string> problems() const { return device.problems(32 << 20, user); }

  Path root = Path(testing::TempDir()) / ("softrnic-sysfs-" + std::to_string(getpid()));
  Path nic = root / "sys/bus/pci/devices/0000:3b:00.0";
  Path group = root / "sys/kernel/iommu_groups/12";
  Path pages = root / "sys/devices/system/node/node1/hugepages/hugepages-2048kB";
  PciDevice device{"0000:3b:00.0", root};
  Privileges user{1000, false, UINT64_MAX};
};

TEST_F(Sysfs, AReadyNicHasNoProblemUnlessItsCoreIsFarAway) {
  EXPECT_THAT(problems(), IsEmpty());
  EXPECT_FALSE(device.core_problem(8));
  EXPECT_THAT(device.core_problem(0).value_or(""), HasSubstr("choose from 8-15"));
}

TEST_F(Sysfs, HugepagesAreCountedOnTheNicsNode) {
  write(pages / "free_hugepages", "6");
  write(root / "sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "1000");
  EXPECT_THAT(problems(), ElementsAre(HasSubstr("`echo 110 >/sys/devices/system/node/node1/")));
  write(pages.parent_path() / "hugepages-1048576kB/free_hugepages", "1");
  EXPECT_THAT(problems(), IsEmpty());
}

TEST_F(Sysfs, TheDriverMustSuitTheIommu) {
  point(nic / "driver", "mlx5_core");
  EXPECT_THAT(problems(), IsEmpty());
  for (const char* const driver : {"ice", "uio_pci_generic"}) {
    point(nic / "driver", driver);
    EXPECT_THAT(problems(),
                ElementsAre(HasSubstr(
                    "`modprobe vfio-pci && dpdk-devbind.py --bind=vfio-pci 0000:3b:00.0`")));
  }
  std::filesystem::remove(nic / "iommu_group");
  EXPECT_THAT(problems(), ElementsAre(HasSubstr("only root can drive it")));
}

TEST_F(Sysfs, VfioNeedsTheWholeGroupItsNodeAndLockedMemory) {
  point(root / "sys/bus/pci/devices/0000:3b:00.1/driver", "ice");
  point(group / "devices/0000:3b:00.1", root / "sys/bus/pci/devices/0000:3b:00.1");
  std::filesystem::remove(root / "dev/vfio/12");
  user.lockable_bytes = 8 << 20;
  EXPECT_THAT(problems(),
              ElementsAre(HasSubstr("--bind=vfio-pci 0000:3b:00.1"),
                          HasSubstr("`chown 1000 /dev/vfio/12`"), HasSubstr("may lock 8192 KiB")));
}

TEST_F(Sysfs, ADiskIsNeverOfferedForBinding) {
  write(nic / "class", "0x010802");
  point(nic / "driver", "nvme");
  EXPECT_THAT(problems(), ElementsAre(HasSubstr("not a network device")));
}

TEST(UserNamespace, GivesNoPrivilegesOnTheHost) {
  const auto gains_privileges = [] {
    const rlimit nothing{0, 0};
    if (setrlimit(RLIMIT_MEMLOCK, &nothing) != 0 || unshare(CLONE_NEWUSER) != 0) return false;
    const Privileges inside = Privileges::of_this_process();
    return inside.administers || inside.lockable_bytes != 0;
  };
  EXPECT_EXIT(_exit(gains_privileges() ? 1 : 0), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace softrnic::link
