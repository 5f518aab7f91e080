add_library(provider STATIC
  attributes.cpp
  backend.cpp
  broker/control_socket.cpp
  broker/membership.cpp
  broker/port_member.cpp
  broker/port_socket.cpp
  broker/registry_client.cpp
  broker/relay.cpp
  broker/switchboard.cpp
  broker/tcp_steering.cpp
  device_table.cpp
  nic.cpp
  options.cpp
  ports.cpp
  settings.cpp
  stats.cpp
  sysfs.cpp
  wire.cpp)
target_link_libraries(provider PUBLIC ddp rocev2 stack_link PRIVATE nlohmann_json::nlohmann_json)

add_executable(softrnic-broker broker/main.cpp)
target_link_libraries(softrnic-broker PRIVATE provider)
set_target_properties(softrnic-broker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${SOFTRNIC_LIBRARY_OUTPUT})

# The shim has the SONAME of the system's libibverbs, and needs that library too. Linking against
# an empty library records the need under another name; at run time that name is a link.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(ibverbs-system SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(ibverbs-system PROPERTIES SOVERSION 1 EXPORT_COMPILE_COMMANDS OFF)
file(MAKE_DIRECTORY ${SOFTRNIC_LIBRARY_OUTPUT})
file(CREATE_LINK ${verbs_LINK_LIBRARIES}.1 ${SOFTRNIC_LIBRARY_OUTPUT}/libibverbs-system.so.1 SYMBOLIC)

set(EMPTY_VERSION_NODES "")
foreach(minor RANGE 19 40)
  string(APPEND EMPTY_VERSION_NODES "IBVERBS_1.${minor} {};\n")
endforeach()
foreach(release RANGE 17 120)
  string(APPEND EMPTY_VERSION_NODES "IBVERBS_PRIVATE_${release} {};\n")
endforeach()
configure_file(abi/exports.map.in exports.map @ONLY)

add_library(shim SHARED
  abi/address_handles.cpp
  abi/cm_hooks.cpp
  abi/buffers.cpp
  abi/completions.cpp
  abi/devices.cpp
  abi/domains.cpp
  abi/eal_hooks.cpp
  abi/entry.cpp
  abi/extended_cqs.cpp
  abi/extended_qps.cpp
  abi/listing.cpp
  abi/memory.cpp
  abi/path_hooks.cpp
  abi/posting.cpp
  abi/queries.cpp
  abi/queue_pairs.cpp
  abi/send_batch.cpp
  abi/shared_receive_queues.cpp
  abi/unsupported.cpp
  cm/commands.cpp
  cm/id.cpp
  cm/kernel_cm.cpp
  cm/marshal.cpp
  cm/service.cpp)
# Beside the C library's own inline functions, a hook would define one of them twice.
set_source_files_properties(abi/cm_hooks.cpp abi/path_hooks.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(shim PROPERTIES
  OUTPUT_NAME ibverbs
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${SOFTRNIC_LIBRARY_OUTPUT}
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN
  LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
target_link_libraries(shim PRIVATE
  provider -Wl,--push-state,--no-as-needed ibverbs-system -Wl,--pop-state)
# Its threads and fork handlers outlive a dlclose.
target_link_options(shim PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map LINKER:-z,nodelete)

install(TARGETS shim softrnic-broker DESTINATION ${SOFTRNIC_LIBRARY_DIR})
install(FILES ${SOFTRNIC_LIBRARY_OUTPUT}/libibverbs-system.so.1 DESTINATION ${SOFTRNIC_LIBRARY_DIR})

if(SOFTRNIC_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # A preloaded ASan starts at the first malloc. Under libpcap that is inside libgpg-error's
  # bindtextdomain, whose lock it then breaks. This library's constructor starts it before that.
  add_library(asan-first SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  set_target_properties(asan-first PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${SOFTRNIC_LIBRARY_OUTPUT})
  target_link_options(asan-first PRIVATE LINKER:-z,initfirst)
  target_link_libraries(shim PRIVATE -Wl,--push-state,--no-as-needed asan-first -Wl,--pop-state)
  install(TARGETS asan-first DESTINATION ${SOFTRNIC_LIBRARY_DIR})
endif()
