// `softrnic run` and `softrnic env`: the environment in which a program finds our devices.
#pragma once

#include <filesystem>

namespace softrnic::cli {

inline constexpr const char* kIsolateVariable = "SOFTRNIC_ISOLATE";

/// Relative to this program, so that a build tree and a moved installation both work.
std::filesystem::path library_directory();

/// `program` is an `argv` array.
[[noreturn]] void exec_program(char** program, bool isolated);
void print_exports();

}  // namespace softrnic::cli
