add_library(stack_base STATIC
  base/biased_mutex.cpp base/counters.cpp base/crc.cpp base/descriptor.cpp base/fence.cpp
  base/log.cpp base/random.cpp base/unix_socket.cpp base/watcher.cpp)
target_link_libraries(stack_base PUBLIC Boost::headers fmt::fmt-header-only Threads::Threads)

# A sanitizer looks symbols up while it starts, and so runs this code before it can check any.
add_library(stack_loader STATIC base/loaded_object.cpp)
# Unless they are inlined, the linker may pick sanitized copies of its inline functions.
target_compile_options(stack_loader PRIVATE -O2 -fno-sanitize=all)
target_link_libraries(stack_loader PUBLIC ${CMAKE_DL_LIBS})

add_library(stack_net STATIC
  net/address.cpp
  net/checksum.cpp
  net/discovery.cpp
  net/frame.cpp
  net/icmp.cpp
  net/joined_groups.cpp
  net/multicast.cpp
  net/neighbours.cpp
  net/port_mapping.cpp
  net/port_table.cpp)
target_link_libraries(stack_net PUBLIC stack_base)

add_subdirectory(net/tcp)

add_library(stack_memory STATIC
  memory/change.cpp
  memory/gate.cpp
  memory/held_blocks.cpp
  memory/mappings.cpp
  memory/pages.cpp
  memory/piece.cpp
  memory/pin.cpp
  memory/range_tree.cpp
  memory/signal_deferral.cpp
  memory/word_copy.cpp)
target_link_libraries(stack_memory PUBLIC stack_base)

add_library(stack_rdma STATIC
  rdma/access.cpp
  rdma/completion_queue.cpp
  rdma/connector.cpp
  rdma/denial.cpp
  rdma/late_bytes.cpp
  rdma/memory.cpp
  rdma/memory_window.cpp
  rdma/qp_attributes.cpp
  rdma/queue_pair.cpp
  rdma/shared_receive_queue.cpp
  rdma/work_queue.cpp)
target_link_libraries(stack_rdma PUBLIC stack_memory stack_net)

add_library(stack_progress STATIC
  progress/priority.cpp progress/spare_core.cpp progress/worker.cpp)
target_link_libraries(stack_progress PUBLIC stack_memory)

add_library(stack_link STATIC
  capture/capture.cpp
  capture/capture_file.cpp
  capture/capture_stream.cpp
  capture/flight_recorder.cpp
  capture/record_file.cpp
  capture/spooler.cpp
  link/dpdk/pci_device.cpp
  link/dpdk/port_spec.cpp
  link/dpdk/privileges.cpp
  link/ethernet/ethernet_link.cpp
  link/ethernet/ethernet_tcp_link.cpp
  link/ethernet/ip_host.cpp
  link/ethernet/ip_host_input.cpp
  link/ethernet/port_divider.cpp
  link/fault/fault_link.cpp
  link/fault/fault_port.cpp
  link/fault/fault_spec.cpp
  link/fault/fault_stream.cpp
  link/memif/connection.cpp
  link/memif/control.cpp
  link/memif/handshake.cpp
  link/memif/memif_port.cpp
  link/memif/options.cpp
  link/memif/ring_reader.cpp
  link/memif/ring_writer.cpp
  link/sockets/envelope.cpp
  link/sockets/interfaces.cpp
  link/sockets/lane_merger.cpp
  link/sockets/local_pacer.cpp
  link/sockets/mapper_socket.cpp
  link/sockets/multicast_groups.cpp
  link/sockets/offloads.cpp
  link/sockets/port_group.cpp
  link/sockets/routes.cpp
  link/sockets/send_lanes.cpp
  link/sockets/source_ports.cpp
  link/sockets/spare_socket.cpp
  link/sockets/steering.cpp
  link/sockets/tcp_link.cpp
  link/sockets/tcp_socket.cpp
  link/sockets/train_queue.cpp
  link/sockets/udp_link.cpp
  link/sockets/udp_receiver.cpp
  link/sockets/udp_sender.cpp)
target_link_libraries(stack_link PUBLIC stack_tcp stack_progress)

if(SOFTRNIC_DPDK)
  pkg_check_modules(dpdk REQUIRED IMPORTED_TARGET libdpdk)
  pkg_check_modules(xdp REQUIRED IMPORTED_TARGET libbpf libxdp)
  add_library(softrnic-dpdk MODULE
    link/dpdk/dpdk_port.cpp
    link/dpdk/eal.cpp
    link/dpdk/eal_imports.cpp
    link/dpdk/ethdev.cpp
    link/dpdk/send_queue.cpp
    link/dpdk/xdp_filter.cpp)
  set_target_properties(softrnic-dpdk PROPERTIES
    PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${SOFTRNIC_LIBRARY_OUTPUT})
  target_compile_definitions(softrnic-dpdk PRIVATE ALLOW_INTERNAL_API ALLOW_EXPERIMENTAL_API)
  target_link_libraries(softrnic-dpdk PRIVATE stack_link stack_loader PkgConfig::dpdk PkgConfig::xdp)
  target_link_options(softrnic-dpdk PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/link/dpdk/exports.map)
  hide_runtime(softrnic-dpdk)
  install(TARGETS softrnic-dpdk DESTINATION ${SOFTRNIC_LIBRARY_DIR} COMPONENT dpdk)
endif()
