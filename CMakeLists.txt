cmake_minimum_required(VERSION 3.25)
project(softrnic VERSION 0.1.0 LANGUAGES CXX)

option(SOFTRNIC_DPDK "Build the DPDK link" ON)
option(BUILD_TESTING "Build the tests and benchmarks" ON)
set(SOFTRNIC_SANITIZE "" CACHE STRING "What -fsanitize= takes, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O3 -g1 -fno-plt -DNDEBUG")
# A packet passes through many small functions in several libraries.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
# Compiling and linting spend most of their time on headers, so sources are taken in batches.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-missing-field-initializers)
# Pairing two counters in one vector register costs more than it saves.
add_compile_options(-fno-tree-slp-vectorize)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # The same instruction set. Generic tuning clears each packet's headers with a slow `rep stos`.
  add_compile_options(-mtune=skylake)
endif()
add_compile_definitions(SOFTRNIC_VERSION="${PROJECT_VERSION}")
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_compile_options(-Wno-sign-conversion)  # GCC's -Wconversion leaves it out.
  # Clang 19 blames the caller of std::stable_sort for what libstdc++ 12 uses inside it.
  add_compile_options(-Wno-deprecated-declarations)
endif()
add_link_options(LINKER:--as-needed)
if(SOFTRNIC_SANITIZE)
  # The vptr check needs a pipe, so it gives false alarms in tests that run out of descriptors.
  add_compile_options(-fsanitize=${SOFTRNIC_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
    -fno-omit-frame-pointer -g1)
  # ASan cannot see an index that leaves its span and stays within the allocation.
  add_compile_definitions(_GLIBCXX_ASSERTIONS SOFTRNIC_SANITIZED)
  add_link_options(-fsanitize=${SOFTRNIC_SANITIZE})
else()
  # Clang leaves a sanitizer's symbols undefined in a shared library.
  add_link_options(LINKER:--no-undefined)
endif()
include_directories(${PROJECT_SOURCE_DIR})

# The build tree has the layout of an installation. The library directory is private, so that
# installing never shadows the system's libibverbs.
set(SOFTRNIC_LIBRARY_DIR lib/softrnic)
set(SOFTRNIC_LIBRARY_OUTPUT ${PROJECT_BINARY_DIR}/${SOFTRNIC_LIBRARY_DIR})
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME core)

find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(verbs REQUIRED IMPORTED_TARGET libibverbs)

# Adds sources that are compiled and linted as one batch.
function(add_unit target unit)
  target_sources(${target} PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${unit})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

if(BUILD_TESTING)
  pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
  pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)
endif()

# For a library that is loaded into other people's programs. They may bring a C++ runtime of their
# own, newer than ours, so ours is built in and hidden. A sanitizer has to see the shared one.
function(hide_runtime target)
  if(NOT SOFTRNIC_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()

add_subdirectory(stack)
add_subdirectory(rocev2)
add_subdirectory(mpa)
add_subdirectory(ddp)
add_subdirectory(verbs-provider)
add_subdirectory(tools)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()

function(prepare_batches directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  set_property(TARGET ${targets} PROPERTY UNITY_BUILD_CODE_BEFORE_INCLUDE
    "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    prepare_batches(${child})
  endforeach()
endfunction()
prepare_batches(${PROJECT_SOURCE_DIR})

install(FILES CHANGELOG.md README.md LICENSE DESTINATION share/doc/softrnic)
install(DIRECTORY docs examples DESTINATION share/doc/softrnic)
