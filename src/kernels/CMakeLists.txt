bitfold_layer(kernels bitfold_base)

# bitfold_kernel_set(NAME VECTOR_HEADER [flags...]) compiles loops/ once more, in namespace NAME.
function(bitfold_kernel_set name header)
  add_library(bitfold_${name} OBJECT loops/table.cpp)
  target_include_directories(bitfold_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(bitfold_${name} PRIVATE BITFOLD_SET=${name} BITFOLD_SET_NAME="${name}"
                             BITFOLD_ISA_HEADER="kernels/isa/${header}")
  target_compile_options(bitfold_${name} PRIVATE ${ARGN})
  target_sources(bitfold_kernels PRIVATE $<TARGET_OBJECTS:bitfold_${name}>)
endfunction()

bitfold_kernel_set(scalar portable.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  bitfold_kernel_set(avx2 avx2.h -mavx2 -mfma)
  bitfold_kernel_set(avxvnni avx2.h -mavx2 -mfma -mavxvnni)
  bitfold_kernel_set(avx512vnni avx512.h -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
                     -mfma -mbmi2)
endif()
