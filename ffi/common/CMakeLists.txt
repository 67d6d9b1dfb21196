add_library(maskops_common STATIC call.cc check.cc graph.cc indexed.cc masked.cc ordering.cc)
target_include_directories(maskops_common PUBLIC ..)
target_include_directories(maskops_common SYSTEM PUBLIC "${JAXLIB_DIR}/include")
# No fused multiply-adds, so that every instruction set rounds alike.
target_compile_options(maskops_common PUBLIC
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -ffp-contract=off -fno-trapping-math -fno-strict-aliasing>)
