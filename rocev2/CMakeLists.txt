add_library(rocev2 STATIC
  cm/message.cpp
  engine.cpp
  icrc.cpp
  packet.cpp
  path.cpp
  rc_endpoint.cpp
  replies.cpp
  requester.cpp
  responder.cpp
  send_window.cpp)
target_link_libraries(rocev2 PUBLIC stack_rdma PRIVATE PkgConfig::isal)
