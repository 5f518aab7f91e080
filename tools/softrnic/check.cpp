#include "tools/softrnic/check.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>

#include "stack/base/error.hpp"
#include "tools/check/output/json.hpp"
#include "tools/check/output/page.hpp"
#include "tools/check/output/summary.hpp"

namespace softrnic::cli {
namespace {

constexpr int kFoundViolation = 1;

/// One line on a terminal, which it clears when it goes.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (drawn_ != kAtOnce) fputs("\r\33[K", stderr);
  }

  void show(uint64_t frames, std::optional<double> part) {
    constexpr size_t kWidth = 30;
    const Time now = Clock::now();
    if (now < drawn_ + 100ms) return;
    drawn_ = now;
    std::string bar;
    if (part) {
      const double done = std::clamp(*part, 0.0, 1.0);
      bar = fmt::format("[{:<{}}] {:3.0f}%  ", std::string(size_t(done * kWidth), '#'), kWidth,
                        done * 100);
    }
    fmt::print(stderr, "\r{}{} frames\33[K", bar, frames);
  }

 private:
  Time drawn_ = kAtOnce;
};

check::Report check_with_progress(check::Source& source, check::Options options) {
  ProgressBar bar;
  if (isatty(STDERR_FILENO) != 0) options.progress = std::bind_front(&ProgressBar::show, &bar);
  return check_capture(source, options);
}

template <typename Write>
void write_to(FILE* out, std::string_view name, Write write) {
  int code = 0;
  try {
    write(out);
    if (fflush(out) != 0) code = errno;
  } catch (const std::system_error& error) {
    code = error.code().value();
  }
  if (code != 0) refuse(code, "cannot write {}: {}", name, describe_errno(code));
}

}  // namespace

CheckCommand::CheckCommand(CLI::App& app)
    : command_(*app.add_subcommand("check", "Validate and explain a capture of RoCE or iWARP")) {
  command_.footer(
      "The exit status is 0 if no rule is violated, 1 if one is, and 2 for unreadable input.\n\n"
      "Examples:\n"
      "  softrnic check rc.pcap --html rc.html\n"
      "  softrnic check rc.pcap --qp 0x37 --write qp.pcap");
  command_.add_option("FILE", file_, "A pcap or pcapng file, or - for standard input")->required();
  command_.add_flag("--json", json_, "Print JSON instead of the summary");
  command_.add_option("--html", html_, "Also write a page with ladder diagrams and plots")
      ->type_name("OUT");
  command_.add_option("--qp", options_.qps, "Only the connections of these QP numbers")
      ->check(CLI::Range(0U, 0xffffffU).description(""));
  command_
      .add_option("--connection", options_.connections, "Only the connections with these numbers")
      ->check(CLI::Range(size_t{1}, 2 * check::kMostConnections).description(""));
  for (const char* const name : {"--qp", "--connection"}) {
    command_.get_option(name)->type_name("N[,N]")->delimiter(',')->allow_extra_args(false);
  }
  command_.add_option("--write", options_.copy_path, "Write the connections' frames as a pcap")
      ->type_name("OUT");
  command_.add_option("--udp-port", options_.udp_port, "RoCE's UDP port, if it is not 4791")
      ->type_name("N")
      ->envname("SOFTRNIC_UDP_PORT")
      ->check(CLI::Range(1, UINT16_MAX).description(""));
}

int CheckCommand::run() {
  check::Source source(file_);
  for (const std::string& path : {html_, options_.copy_path}) {
    if (source.is_same_file(path)) refuse(EINVAL, "{} is the capture; name another output", path);
  }
  options_.keep_trace = !html_.empty();
  const check::Report report = check_with_progress(source, options_);

  if (!html_.empty()) {
    write_to(check::create_private(html_).get(), html_,
             [&](FILE* out) { write_page(out, report); });
  }
  write_to(stdout, "standard output",
           [&](FILE* out) { json_ ? write_json(out, report) : write_summary(out, report); });
  for (const std::string& warning : report.warnings) {
    fmt::print(stderr, "softrnic: warning: {}\n", warning);
  }
  return report.count(check::Level::kViolation) == 0 ? 0 : kFoundViolation;
}

}  // namespace softrnic::cli
