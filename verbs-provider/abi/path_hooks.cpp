// Shows our devices under /sys/class/infiniband and /dev/infiniband, where UCX, NCCL and Open MPI
// look by fixed path. Every other path goes to the C library untouched.

#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "verbs-provider/abi/hook.hpp"
#include "verbs-provider/cm/kernel_cm.hpp"
#include "verbs-provider/device_table.hpp"
#include "verbs-provider/sysfs.hpp"

namespace softrnic::provider {
namespace {

/// A path that the kernel knows, to use in place of the one that the program gave.
class Redirect {
 public:
  /// A directory can be looked at, but there is none to open.
  enum class Use : uint8_t { kOpen, kLook };

  Redirect(const char* path, Use use) : path_(path) {
    const std::string_view text = path != nullptr ? path : "";
    if (!text.starts_with(kSysfsRoot) && !text.starts_with(kNodeRoot)) return;
    const int saved_errno = errno;
    guarded(path, [&] { resolve(std::filesystem::path(text).lexically_normal(), use); });
    errno = saved_errno;
  }

  const char* path() const { return stand_in_.empty() ? path_ : stand_in_.c_str(); }

 private:
  void resolve(std::string path, Use use) {
    if (path == cm::kDevicePath && use == Use::kLook) stand_in_ = "/dev/null";
    // The system's library looks here for real RNICs while a device list is being made.
    if (path.find("roce_") == std::string::npos && path.find("iwarp_") == std::string::npos) return;
    if (!path.ends_with('/')) path += '/';
    DeviceTable& table = DeviceTable::instance();
    for (const Device* device : table.refresh()) {
      const std::string directory = fmt::format("{}/", device->ibdev_path);
      if (path == fmt::format("{}{}/", kNodeRoot, device->dev_name)) stand_in_ = "/dev/null";
      if (!path.starts_with(directory)) continue;
      for (const auto& [name, contents] : sysfs_files(table.port(device))) {
        const std::string file = fmt::format("{}{}/", directory, name);
        if (file == path) return serve(contents);
        if (file.starts_with(path) && use == Use::kLook) stand_in_ = "/proc/.";
      }
    }
  }

  void serve(const std::string& contents) {
    file_ = Descriptor(checked(memfd_create("softrnic-sysfs", MFD_CLOEXEC), "create a memfd"));
    checked(write(file_.get(), contents.data(), contents.size()), "write a memfd");
    fchmod(file_.get(), S_IRUSR | S_IRGRP | S_IROTH);
    stand_in_ = fmt::format("/proc/self/fd/{}", file_.get());
  }

  const char* path_;
  std::string stand_in_;
  Descriptor file_;
};

bool is_cm_node(const char* path) {
  return path != nullptr && std::strcmp(path, cm::kDevicePath) == 0;
}

}  // namespace
}  // namespace softrnic::provider

using softrnic::provider::Redirect;

// The optional `mode` travels in a register on every Linux ABI, so it can be a plain parameter.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are whole lists, with their own.
#define PATH_HOOK(Result, name, use, parameters, arguments) \
  HOOK(Result, name, parameters) {                          \
    const Redirect redirect(path, Redirect::Use::use);      \
    path = redirect.path();                                 \
    return NEXT(name) arguments;                            \
  }

#define OPEN_HOOK(name, parameters, arguments)                                                   \
  HOOK(int, name, parameters) {                                                                  \
    if (softrnic::provider::is_cm_node(path)) return softrnic::provider::open_cm_channel(flags); \
    const Redirect redirect(path, Redirect::Use::kOpen);                                         \
    path = redirect.path();                                                                      \
    return NEXT(name) arguments;                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

OPEN_HOOK(open, (const char* path, int flags, mode_t mode), (path, flags, mode))
OPEN_HOOK(open64, (const char* path, int flags, mode_t mode), (path, flags, mode))
OPEN_HOOK(__open_2, (const char* path, int flags), (path, flags))
OPEN_HOOK(__open64_2, (const char* path, int flags), (path, flags))
OPEN_HOOK(openat, (int at, const char* path, int flags, mode_t mode), (at, path, flags, mode))
OPEN_HOOK(openat64, (int at, const char* path, int flags, mode_t mode), (at, path, flags, mode))
OPEN_HOOK(__openat_2, (int at, const char* path, int flags), (at, path, flags))
OPEN_HOOK(__openat64_2, (int at, const char* path, int flags), (at, path, flags))
PATH_HOOK(FILE*, fopen, kOpen, (const char* path, const char* mode), (path, mode))
PATH_HOOK(FILE*, fopen64, kOpen, (const char* path, const char* mode), (path, mode))
PATH_HOOK(int, access, kLook, (const char* path, int mode), (path, mode))
PATH_HOOK(int, faccessat, kLook, (int at, const char* path, int mode, int flags),
          (at, path, mode, flags))
PATH_HOOK(int, stat, kLook, (const char* path, void* status), (path, status))
PATH_HOOK(int, stat64, kLook, (const char* path, void* status), (path, status))
PATH_HOOK(int, fstatat, kLook, (int at, const char* path, void* status, int flags),
          (at, path, status, flags))
PATH_HOOK(int, fstatat64, kLook, (int at, const char* path, void* status, int flags),
          (at, path, status, flags))
PATH_HOOK(int, __xstat, kLook, (int version, const char* path, void* status),
          (version, path, status))
PATH_HOOK(int, __xstat64, kLook, (int version, const char* path, void* status),
          (version, path, status))
PATH_HOOK(int, statx, kLook, (int at, const char* path, int flags, unsigned mask, void* status),
          (at, path, flags, mask, status))
