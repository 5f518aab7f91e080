// `softrnic stats`: what the user's running processes in this network namespace are doing.
#pragma once

namespace softrnic::cli {

/// With `watch`, again every second until it is interrupted.
void print_stats(bool json, bool watch);

}  // namespace softrnic::cli
