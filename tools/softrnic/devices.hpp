// `softrnic devices`: the devices that a program would see, and what would stop it.
#pragma once

namespace softrnic::cli {

void print_devices(bool json);

}  // namespace softrnic::cli
