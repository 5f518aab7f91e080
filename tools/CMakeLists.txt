add_subdirectory(check)

add_executable(softrnic
  softrnic/check.cpp
  softrnic/devices.cpp
  softrnic/launch.cpp
  softrnic/main.cpp
  softrnic/stats.cpp)
target_link_libraries(softrnic PRIVATE check provider CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(softrnic PRIVATE SOFTRNIC_LIBRARY_PATH="../${SOFTRNIC_LIBRARY_DIR}")
set_target_properties(softrnic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS softrnic DESTINATION bin)

if(BUILD_TESTING)
  add_executable(baseline bench/baseline.cpp)
  target_link_libraries(baseline PRIVATE stack_net CLI11::CLI11)
endif()
