#include "verbs-provider/abi/entry.hpp"

#include <dlfcn.h>

#include "verbs-provider/installation.hpp"

namespace softrnic::provider {

// The library is loaded already, as a dependency of this one.
void* system_symbol(const char* name) {
  static void* const library = dlopen(kSystemVerbsFile, RTLD_NOW | RTLD_NOLOAD);
  return dlsym(library, name);
}

int report_exception(const char* verb) noexcept {
  const auto report = [verb](const std::exception& error, int code,
                             LogLevel level = LogLevel::kWarn) {
    log(level, "{}: {}", verb, error.what());
    return code;
  };
  try {
    throw;
  } catch (const ExpectedError& error) {
    return report(error, error.code(), LogLevel::kDebug);
  } catch (const Error& error) {
    return report(error, error.code());
  } catch (const std::system_error& error) {
    return report(error, error.code().value());
  } catch (const std::bad_alloc& error) {
    return report(error, ENOMEM);
  } catch (const std::exception& error) {
    return report(error, EIO);
  }
}

}  // namespace softrnic::provider
