// Starts DPDK's EAL inside a program that does not know of it.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

namespace softrnic::link {

/// Leaves the caller's affinity, signals and standard output as they were. Throws.
void start_eal(std::vector<std::string> arguments);

std::set<int> open_descriptors();

/// Marks the descriptors that `action` opens close-on-exec, which DPDK and its drivers do not.
void closing_on_exec(const std::function<void()>& action);

/// The latest messages that DPDK has logged, to explain a failure.
std::string recent_dpdk_messages();

/// Lets the calling thread use the mempool cache of EAL's one lcore, whose own thread has ended.
/// Only one thread at a time may go on to use a mempool.
void borrow_lcore();

}  // namespace softrnic::link
