# Builds ffi/cuda, unchanged, for the CPU: a `_cuda` module that only tests load. It needs no nvcc.
cmake_minimum_required(VERSION 3.26)
project(maskops_shim LANGUAGES CXX)

set(SANITIZERS "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")
set(CMAKE_CXX_STANDARD 20)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
add_subdirectory("${root}" project EXCLUDE_FROM_ALL)

file(GLOB sources CONFIGURE_DEPENDS "${root}/ffi/cuda/*.cc" "${root}/ffi/cuda/*.cu")
list(FILTER sources EXCLUDE REGEX loading.cc)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
nanobind_add_module(emulated NOMINSIZE NOSTRIP ${sources} fibers.cc loading.cc)
set_target_properties(emulated PROPERTIES OUTPUT_NAME _cuda)
target_link_libraries(emulated PRIVATE maskops_common)
target_include_directories(emulated PRIVATE include)
target_compile_options(emulated PRIVATE -O1 -Wno-unknown-pragmas)
set_property(SOURCE "${root}/ffi/cuda/module.cc" APPEND PROPERTY
  COMPILE_OPTIONS --include=Python.h "--include=${PROJECT_SOURCE_DIR}/stream.h")

# The scheduler is left out: it switches stacks behind the sanitizers' backs.
if(SANITIZERS)
  set_property(SOURCE ${sources} APPEND PROPERTY
    COMPILE_OPTIONS -fsanitize=${SANITIZERS} -fno-sanitize-recover=all -g1)
  target_link_options(emulated PRIVATE -fsanitize=${SANITIZERS})
endif()
