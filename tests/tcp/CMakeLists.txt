# Our own TCP: in virtual time, and against the kernel's in a network namespace.
add_executable(tcp_tests
  segment_test.cpp)
target_link_libraries(tcp_tests PRIVATE stack_link GTest::gmock_main)
