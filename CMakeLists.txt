cmake_minimum_required(VERSION 3.26)
project(jax_maskops LANGUAGES CXX)

option(MASKOPS_CUDA "Also build the CUDA kernels, which needs nvcc" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0], jaxlib.__version__, sep=';')"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT jaxlib JAXLIB_DIR JAXLIB_VERSION)

add_subdirectory(ffi/common)
add_subdirectory(ffi/cpu)
if(MASKOPS_CUDA)
  add_subdirectory(ffi/cuda)
endif()
