add_subdirectory(check)
add_subdirectory(probe)

pkg_check_modules(netlink REQUIRED IMPORTED_TARGET libnl-route-3.0)

add_executable(softrnic
  softrnic/check.cpp
  softrnic/dat_conf.cpp
  softrnic/devices.cpp
  softrnic/isolate.cpp
  softrnic/launch.cpp
  softrnic/main.cpp
  softrnic/port.cpp
  softrnic/probe.cpp
  softrnic/stats.cpp)
target_link_libraries(softrnic PRIVATE check probe provider CLI11::CLI11 nlohmann_json::nlohmann_json
  PkgConfig::netlink)
target_compile_definitions(softrnic PRIVATE SOFTRNIC_LIBRARY_PATH="../${SOFTRNIC_LIBRARY_DIR}")
set_target_properties(softrnic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS softrnic DESTINATION bin)

if(BUILD_TESTING)
  add_subdirectory(bench)
endif()
