string(APPEND CMAKE_CXX_FLAGS_RELEASE " -O1")  # They build in half the time.

find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)

add_subdirectory(tcp)
add_subdirectory(simulation)

add_library(workload STATIC support/workload.cpp)

# The engines and the parts of the stack, without any I/O but files.
add_executable(unit_tests)
add_unit(unit_tests iwarp
  engines/iwarp_connection_test.cpp
  engines/iwarp_delivery_test.cpp
  engines/iwarp_test.cpp
  support/iwarp.cpp
  support/pipes.cpp
  unit/iwarp_codec_test.cpp)
add_unit(unit_tests roce
  engines/cm_test.cpp
  engines/congestion_test.cpp
  engines/errors_test.cpp
  engines/fast_recovery_test.cpp
  engines/run_test.cpp
  engines/hardware_replay_test.cpp
  engines/operations_test.cpp
  engines/qp_states_test.cpp
  engines/random_workload_test.cpp
  engines/recovery_test.cpp
  engines/responder_test.cpp
  engines/uc_test.cpp
  engines/ud_test.cpp
  engines/words_test.cpp
  engines/xrc_test.cpp
  support/captures.cpp
  support/node.cpp
  support/simulated_network.cpp
  support/simulation.cpp)
add_unit(unit_tests parts
  unit/capture_file_test.cpp
  unit/biased_mutex_test.cpp
  unit/broker_test.cpp
  unit/codec_test.cpp
  unit/crc_test.cpp
  unit/ethernet_link_test.cpp
  unit/fault_test.cpp
  unit/ip_id_test.cpp
  unit/late_bytes_test.cpp
  unit/memory_test.cpp
  unit/pci_device_test.cpp
  unit/port_divider_test.cpp
  unit/progress_test.cpp
  unit/ranges_test.cpp
  unit/relay_test.cpp
  unit/segment_runs_test.cpp
  unit/thread_test.cpp
  unit/udp_link_test.cpp)
add_unit(unit_tests memif unit/memif_test.cpp)
target_link_libraries(unit_tests PRIVATE
  broker workload PkgConfig::isal PkgConfig::pcap GTest::gmock_main rapidcheck)
target_compile_definitions(unit_tests PRIVATE SOFTRNIC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(CMAKE_CROSSCOMPILING)
  return()  # The rest runs beside the host's own programs.
endif()

# Plain verbs programs, which know nothing of softrnic. The tests in programs/ run them.
add_library(verbs_support STATIC applications/verify/traffic.cpp)
target_link_libraries(verbs_support PUBLIC verbs_handles workload)

add_executable(verify applications/verify/main.cpp)
target_link_libraries(verify PRIVATE verbs_support Boost::headers CLI11::CLI11 Threads::Threads)

add_executable(verbs_tests verbs/events_test.cpp verbs/objects_test.cpp verbs/process_test.cpp)
target_link_libraries(verbs_tests PRIVATE verbs_support GTest::gmock_main)

set_source_files_properties(verbs/cm_commands_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_executable(cm_tests
  verbs/cm_commands_test.cpp
  verbs/cm_test.cpp verbs/keys_test.cpp verbs/later_verbs_test.cpp verbs/queues_test.cpp
  verbs/refusals_test.cpp verbs/shards_test.cpp)
target_link_libraries(cm_tests PRIVATE verbs_support GTest::gmock_main)

add_executable(memory_tests verbs/pinning_test.cpp verbs/signals_test.cpp)
target_link_libraries(memory_tests PRIVATE verbs_support GTest::gmock_main)

add_executable(stress_tests
  stress/budget.cpp stress/death_test.cpp stress/guessing_test.cpp stress/limits_test.cpp
  stress/shortage_test.cpp)
target_link_libraries(stress_tests PRIVATE verbs_support GTest::gmock_main)
if(SOFTRNIC_SANITIZE)
  target_compile_definitions(stress_tests PRIVATE SOFTRNIC_SHARES_RUNTIME)
endif()

add_executable(life_tests
  life/guest_test.cpp life/host_test.cpp life/leaving_test.cpp life/xrc_test.cpp)
target_link_libraries(life_tests PRIVATE verbs_support GTest::gmock_main)

add_executable(dropping_server applications/dropping_server.cpp)
target_link_libraries(dropping_server PRIVATE verbs_handles)

add_executable(misuse applications/misuse/main.cpp)
target_link_libraries(misuse PRIVATE verbs_handles Threads::Threads)

add_executable(soak applications/soak/client.cpp applications/soak/main.cpp)
target_link_libraries(soak PRIVATE
  verbs_support CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)

add_executable(stream applications/verify/stream.cpp)
target_link_libraries(stream PRIVATE verbs_support Threads::Threads)

# For its warnings. The tests build it as the manual says.
add_executable(hello ../examples/hello.cpp)
target_link_libraries(hello PRIVATE PkgConfig::verbs PkgConfig::rdmacm)

if(SOFTRNIC_DPDK)
  pkg_check_modules(dpdk REQUIRED IMPORTED_TARGET libdpdk)
  add_executable(memif_bridge applications/memif_bridge.cpp)
  target_link_libraries(memif_bridge PRIVATE PkgConfig::dpdk)
endif()

add_library(restrictions MODULE support/restrictions.cpp)

add_executable(loader applications/loading/loader.cpp)
add_executable(loader_asan applications/loading/loader.cpp)
target_compile_options(loader_asan PRIVATE -fsanitize=address)
target_link_options(loader_asan PRIVATE -fsanitize=address)

pkg_check_modules(mpi REQUIRED IMPORTED_TARGET ompi-c)
add_executable(mpi_check
  applications/mpi/main.cpp
  applications/mpi/messages.cpp
  applications/mpi/one_sided.cpp
  applications/mpi/process.cpp)
target_compile_definitions(mpi_check PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(mpi_check PRIVATE PkgConfig::mpi)

# Only `tools/dev software` and `lint` install Gloo.
add_executable(gloo_check EXCLUDE_FROM_ALL applications/gloo/main.cpp)
target_link_libraries(gloo_check PRIVATE gloo fmt::fmt Threads::Threads)

# What `tools/dev tsan` needs. The rest would take as long again to build.
add_custom_target(threaded_programs)
add_dependencies(threaded_programs
  verify verbs_tests cm_tests memory_tests stress_tests life_tests dropping_server soak stream
  loader misuse)

add_subdirectory(check)
add_subdirectory(applications/loading)
add_subdirectory(probe)
add_subdirectory(fuzz)
