# Whole endpoints on a virtual clock, with work and faults that a seed draws.
add_executable(world)
add_unit(world all
  buffer.cpp
  causes.cpp
  conversation.cpp
  end.cpp
  handshake.cpp
  host.cpp
  lane.cpp
  queues.cpp
  script.cpp
  seeds.cpp
  tape.cpp
  target.cpp
  weather.cpp
  wire.cpp
  world.cpp)
add_unit(world main main.cpp)
target_link_libraries(world PRIVATE check stack_link PkgConfig::pcap CLI11::CLI11)
