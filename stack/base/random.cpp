#include "stack/base/random.hpp"

#include <sys/random.h>

#include "stack/base/error.hpp"
#include "stack/base/uninterrupted.hpp"

namespace softrnic {

uint32_t secure_random() {
  const Uninterrupted uninterrupted;
  uint32_t value = 0;
  checked(getrandom(&value, sizeof value, 0), "read random bytes");
  return value;
}

}  // namespace softrnic
