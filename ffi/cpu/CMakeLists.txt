add_library(maskops_cpu STATIC
  ascending.cc check.cc edge_dot.cc fill.cc gather.cc in_order.cc levels.cc list_cells.cc long_sums.cc memory.cc
  ordering.cc other_factors.cc plan.cc pool.cc propagate.cc propagate_narrow.cc scatter.cc
  scatter_last_writers.cc scatter_ordered.cc scatter_runs.cc scatter_sort.cc scatter_tables.cc
  selection.cc short_axes.cc softmax.cc tile_cells.cc tiles.cc walk.cc writer.cc)
target_link_libraries(maskops_cpu PUBLIC maskops_common)
target_precompile_headers(maskops_cpu PRIVATE memory.h walk.h)

# Compiles the inner loops for one instruction-set level. levels.cc tests for the same features.
function(add_level name)
  add_library(maskops_${name} OBJECT loops/level.cc loops/level_graph.cc loops/level_reduce.cc)
  target_link_libraries(maskops_${name} PRIVATE maskops_common)
  target_compile_definitions(maskops_${name} PRIVATE
    MASKOPS_LEVEL=${name} MASKOPS_VECTOR_HEADER="cpu/loops/vector_${name}.h")
  target_compile_options(maskops_${name} PRIVATE ${ARGN}
    -Wno-psabi # vectors wider than the registers are only passed to inlined functions
    # GCC would turn the copy of a short row into a call to memmove, and compile large loops twice.
    "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns;-fno-ipa-cp-clone>"
    # Clang warns about every element type that it cannot vectorise.
    $<$<NOT:$<CXX_COMPILER_ID:GNU>>:-Wno-pass-failed>)
  target_sources(maskops_cpu PRIVATE $<TARGET_OBJECTS:maskops_${name}>)
endfunction()

# Most of the build's time goes to the reductions. Their loops come in blocks of fixed sizes, and
# gain nothing from these passes.
set_source_files_properties(loops/level_reduce.cc PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0;-fno-schedule-insns2;-fno-gcse-after-reload;-fno-split-loops;-fno-version-loops-for-strides>")

# The reference for the other levels. Of the processors that jaxlib supports, only those with AVX
# but not AVX2 run it, so a quick build matters more than its speed.
add_level(baseline -O1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mbmi -mbmi2 -mpopcnt -mf16c)
  add_level(avx2 ${avx2})
  add_level(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi2
    -mprefer-vector-width=512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_level(neon)
endif()

if(COMMAND nanobind_add_module) # tests/native has no Python
  nanobind_add_module(_cpu NOMINSIZE STABLE_ABI module.cc)
  target_compile_definitions(_cpu PRIVATE MASKOPS_JAXLIB_VERSION="${JAXLIB_VERSION}")
  target_link_libraries(_cpu PRIVATE maskops_cpu)
  target_compile_options(nanobind-static-abi3 PRIVATE -O1) # it runs only at import
  set_target_properties(nanobind-static-abi3 PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  install(TARGETS _cpu LIBRARY DESTINATION jax_maskops)
endif()
