add_library(ddp STATIC
  cause.cpp
  segment.cpp
  terminate.cpp)
target_link_libraries(ddp PUBLIC mpa stack_rdma)
