// Shows our devices under /sys/class/infiniband and /dev/infiniband, where UCX, NCCL and Open MPI
// look by fixed path. Every other path goes to the C library untouched.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdio>

#include "verbs-provider/abi/entry.hpp"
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
    // The system's library looks here for real RNICs while a device list is being made.
    if (path.find("roce_") == std::string::npos) return;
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

/// No static guard: an allocator may call a hook while it is itself starting up.
template <typename Function>
Function* next_function(std::atomic<Function*>& cache, const char* name) {
  Function* function = cache.load(std::memory_order_relaxed);
  if (function == nullptr) cache = function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  return function;
}

}  // namespace
}  // namespace softrnic::provider

// Each hook has a name of its own in C++, because the C library's headers declare, rename and
// fortify the real ones. None is noexcept, so a thread can still be cancelled inside the call.
// The optional `mode` travels in a register on every Linux ABI, so it can be a plain parameter.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are whole lists, with their own.
#define HOOK(Result, name, use, parameters, arguments)                  \
  SOFTRNIC_EXPORT Result hook_##name parameters __asm__(#name);         \
  Result hook_##name parameters {                                       \
    using softrnic::provider::Redirect;                                 \
    static constinit std::atomic<decltype(&hook_##name)> next{nullptr}; \
    const Redirect redirect(path, Redirect::Use::use);                  \
    path = redirect.path();                                             \
    return softrnic::provider::next_function(next, #name) arguments;    \
  }
// NOLINTEND(bugprone-macro-parentheses)

HOOK(int, open, kOpen, (const char* path, int flags, mode_t mode), (path, flags, mode))
HOOK(int, open64, kOpen, (const char* path, int flags, mode_t mode), (path, flags, mode))
HOOK(int, __open_2, kOpen, (const char* path, int flags), (path, flags))
HOOK(int, __open64_2, kOpen, (const char* path, int flags), (path, flags))
HOOK(int, openat, kOpen, (int at, const char* path, int flags, mode_t mode),
     (at, path, flags, mode))
HOOK(int, openat64, kOpen, (int at, const char* path, int flags, mode_t mode),
     (at, path, flags, mode))
HOOK(int, __openat_2, kOpen, (int at, const char* path, int flags), (at, path, flags))
HOOK(int, __openat64_2, kOpen, (int at, const char* path, int flags), (at, path, flags))
HOOK(FILE*, fopen, kOpen, (const char* path, const char* mode), (path, mode))
HOOK(FILE*, fopen64, kOpen, (const char* path, const char* mode), (path, mode))
HOOK(int, access, kLook, (const char* path, int mode), (path, mode))
HOOK(int, faccessat, kLook, (int at, const char* path, int mode, int flags),
     (at, path, mode, flags))
HOOK(int, stat, kLook, (const char* path, void* status), (path, status))
HOOK(int, stat64, kLook, (const char* path, void* status), (path, status))
HOOK(int, fstatat, kLook, (int at, const char* path, void* status, int flags),
     (at, path, status, flags))
HOOK(int, fstatat64, kLook, (int at, const char* path, void* status, int flags),
     (at, path, status, flags))
HOOK(int, __xstat, kLook, (int version, const char* path, void* status), (version, path, status))
HOOK(int, __xstat64, kLook, (int version, const char* path, void* status), (version, path, status))
HOOK(int, statx, kLook, (int at, const char* path, int flags, unsigned mask, void* status),
     (at, path, flags, mask, status))
