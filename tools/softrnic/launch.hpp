// `softrnic run` and `softrnic env`: the environment in which a program finds our devices.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace softrnic::cli {

/// Relative to this program, so that a build tree and a moved installation both work.
std::filesystem::path library_directory();

[[noreturn]] void exec_program(const std::vector<std::string>& program);
void print_exports();

}  // namespace softrnic::cli
