// The commands that librdmacm writes to a channel: version 4 of the kernel's ABI.
#pragma once

#include "stack/base/bytes.hpp"

namespace softrnic::cm {

/// Returns 0, or -1 with `errno` set. It blocks, and can be cancelled, only for an event.
int run_command(int channel, Bytes command);

}  // namespace softrnic::cm
