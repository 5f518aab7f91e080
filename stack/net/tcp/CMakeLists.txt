add_library(stack_tcp STATIC
  segment.cpp)
target_link_libraries(stack_tcp PUBLIC stack_net)
