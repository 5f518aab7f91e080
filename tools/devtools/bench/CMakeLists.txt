add_executable(baseline baseline.cpp)
target_link_libraries(baseline PRIVATE stack_net CLI11::CLI11)

add_executable(bare_trains bare_trains.cpp)
target_link_libraries(bare_trains PRIVATE stack_net CLI11::CLI11)

add_executable(bare_connections bare_connections.cpp)
target_link_libraries(bare_connections PRIVATE stack_net CLI11::CLI11)

add_executable(bare_ping_pong bare_ping_pong.cpp)
target_link_libraries(bare_ping_pong PRIVATE stack_link)

add_executable(bare_stream bare_stream.cpp)
target_link_libraries(bare_stream PRIVATE stack_link)

add_executable(bare_rings bare_rings.cpp)
target_link_libraries(bare_rings PRIVATE stack_link CLI11::CLI11)

add_executable(idle_qps idle_qps.cpp)
target_link_libraries(idle_qps PRIVATE verbs_handles Boost::headers CLI11::CLI11 Threads::Threads)

add_executable(memory_costs memory_costs.cpp)
target_link_libraries(memory_costs PRIVATE
  verbs_handles CLI11::CLI11 Threads::Threads ${CMAKE_DL_LIBS})

add_executable(loop loop.cpp)
target_link_libraries(loop PRIVATE verbs_handles CLI11::CLI11 Threads::Threads)

add_custom_target(bench_programs
  DEPENDS bare_connections bare_ping_pong bare_rings bare_stream bare_trains baseline idle_qps loop
  memory_costs restrictions)

if(SOFTRNIC_DPDK)
  pkg_check_modules(dpdk REQUIRED IMPORTED_TARGET libdpdk)
  add_executable(bare_memif bare_memif.cpp)
  target_link_libraries(bare_memif PRIVATE stack_link PkgConfig::dpdk CLI11::CLI11)
  add_dependencies(bench_programs bare_memif)
endif()
