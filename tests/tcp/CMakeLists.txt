# Our own TCP: in virtual time, and against the kernel's in a network namespace.
add_executable(tcp_tests
  data_test.cpp
  kernel_test.cpp
  prediction_test.cpp
  segment_test.cpp
  states_test.cpp
  transfer_test.cpp)
target_link_libraries(tcp_tests PRIVATE stack_link GTest::gmock GTest::gtest_main)
