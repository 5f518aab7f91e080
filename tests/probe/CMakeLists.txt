set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE OFF)

add_executable(sabotage iwarp_defects.cpp roce_defects.cpp sabotage.cpp taps.cpp)
target_link_libraries(sabotage PRIVATE probe PkgConfig::isal)
set_target_properties(sabotage PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
