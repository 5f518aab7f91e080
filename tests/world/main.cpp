// The command line of the simulation.

#include <CLI/CLI.hpp>
#include <iostream>

#include "tests/world/seeds.hpp"

int main(int argc, char** argv) try {
  softrnic::world::Campaign campaign;
  CLI::App app("Simulates whole endpoints, with the work and the faults that each seed draws");
  app.add_option("first", campaign.first, "The first seed; even ones are RoCE, odd ones iWARP")
      ->required();
  app.add_option("count", campaign.count, "How many seeds to run")->capture_default_str();
  app.add_option("--failures", campaign.most_failures, "Stop after this many have failed")
      ->capture_default_str();
  app.add_option("--out", campaign.directory, "Where a failing seed leaves its pcap")
      ->check(CLI::ExistingDirectory)
      ->capture_default_str();
  app.add_flag("--keep", campaign.keeps_all, "Leave the pcaps of passing seeds too");
  app.add_flag("--verbose", campaign.verbose, "Show the stack's log, and each frame's fate");
  CLI11_PARSE(app, argc, argv);
  return run_seeds(campaign) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "world: " << error.what() << '\n';
  return 2;
}
