// Reports as JUnit XML.

#include <pugixml.hpp>
#include <sstream>

#include "tools/probe/output/report.hpp"

namespace softrnic::probe {

std::string to_junit(const Report& report) {
  const auto set = [](pugi::xml_node node, const char* name, const auto& value) {
    node.append_attribute(name) = fmt::format("{}", value).c_str();
  };
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  set(suite, "name", "softrnic probe: " + report.device.name);
  set(suite, "tests", report.results.size());
  set(suite, "failures", report.count(Verdict::kFail));
  set(suite, "errors", 0);
  set(suite, "skipped", report.count(Verdict::kSkip));
  set(suite, "time", fmt::format("{:.3f}", report.seconds));
  for (const Result& result : report.results) {
    pugi::xml_node node = suite.append_child("testcase");
    set(node, "classname", result.name.substr(0, result.name.rfind('.')));
    set(node, "name", result.name);
    set(node, "time", fmt::format("{:.3f}", result.seconds));
    if (result.verdict == Verdict::kSkip)
      set(node.append_child("skipped"), "message", result.detail);
    if (result.verdict == Verdict::kFail) {
      const pugi::xml_node failure = node.append_child("failure");
      set(failure, "message", result.detail);
      failure.text() = fmt::format("rule: {}\nexpected: {}\ncame: {}\npackets: {}\n", result.rule,
                                   result.expected, result.came, result.capture)
                           .c_str();
    }
    std::string lines;
    for (const Measurement& measurement : result.measurements)
      lines += in_words(measurement) + '\n';
    if (!lines.empty()) node.append_child("system-out").text() = lines.c_str();
  }
  std::ostringstream out;
  document.save(out, "  ");
  return out.str();
}

}  // namespace softrnic::probe
