if (NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # and PTX, which the driver compiles for newer GPUs
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.cu)
nanobind_add_module(_cuda NOMINSIZE STABLE_ABI ${sources})
target_link_libraries(_cuda PRIVATE maskops_common)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
#No fused multiply - adds, so that products round as they do on the CPU.
target_compile_options(_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
#JAX and torch load CUDA runtimes of their own, which must not be mixed with this one.
target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _cuda LIBRARY DESTINATION jax_maskops)
