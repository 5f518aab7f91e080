#include "stack/base/random.hpp"

#include <sys/random.h>

#include "stack/base/error.hpp"

namespace softrnic {

uint32_t secure_random() {
  uint32_t value = 0;
  checked(getrandom(&value, sizeof value, 0), "read random bytes");
  return value;
}

}  // namespace softrnic
